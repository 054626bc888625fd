//! Vehicle links: the protocols over which states arrive and commands leave.
//!
//! To add a link, make a folder here with a type that implements `Link` and a `LinkKind` that describes it, and list
//! that kind in `KINDS`. `plant/` is a short example. The daemon, `dmrac check` and `dmrac probe` then accept its URLs.

mod check;
mod interface;
pub mod mavlink;
mod notice;
mod plant;

use anyhow::{Context, Result};
use rtrb::Producer;

pub use self::check::{Check, Verdict};
pub use self::interface::LinkConfig;
pub(crate) use self::interface::{Inspection, Link, LinkKind, Received};
pub(crate) use self::notice::MAX_QUEUED_NOTICES;
pub use self::notice::{Notice, Severity};
use crate::mocap::PoseFeed;

pub(crate) const KINDS: &[LinkKind] = &[plant::KIND, mavlink::KIND];

/// The kind of link that the scheme of `url` selects.
pub(crate) fn kind_of(url: &str) -> Result<&'static LinkKind> {
    let scheme = dmrac_proto::address::scheme(url);
    KINDS.iter().find(|kind| Some(kind.scheme) == scheme).with_context(|| {
        let examples: Vec<&str> = KINDS.iter().map(|kind| kind.example).collect();
        format!("{url:?} is not a link like {}", examples.join(" or "))
    })
}

pub(crate) fn open(config: &LinkConfig, feed: Option<PoseFeed>, notices: Producer<Notice>) -> Result<Box<dyn Link>> {
    (kind_of(config.url)?.open)(config, feed, notices)
}
