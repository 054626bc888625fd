//! Published models on disk: `DATA/FLEET/model-000012.safetensors`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use dmrac_control::Model;
use dmrac_proto::model_file;

/// How many of a fleet's models are kept.
const KEPT: usize = 20;

pub(crate) struct Store {
    folder: PathBuf,
}

impl Store {
    /// `fleet` has been checked to be a plain name.
    pub fn open(data: &Path, fleet: &str) -> Result<Self> {
        let folder = data.join(fleet);
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self { folder })
    }

    fn path(&self, version: u64) -> PathBuf {
        self.folder.join(format!("model-{version:06}.safetensors"))
    }

    /// From the newest to the oldest.
    fn versions(&self) -> Result<Vec<u64>> {
        let version = |name: &str| name.strip_prefix("model-")?.strip_suffix(".safetensors")?.parse().ok();
        let entries =
            std::fs::read_dir(&self.folder).with_context(|| format!("cannot list {}", self.folder.display()))?;
        let mut versions: Vec<u64> = entries.filter_map(|entry| version(entry.ok()?.file_name().to_str()?)).collect();
        versions.sort_unstable_by(|a, b| b.cmp(a));
        Ok(versions)
    }

    /// The newest model that is sound, and the highest version that any file has. A damaged file is left as it is.
    pub fn newest(&self) -> Result<(Option<Model>, u64)> {
        let versions = self.versions()?;
        let read = |version: &u64| {
            model_file::read(&self.path(*version)).inspect_err(|error| tracing::warn!("skipping {error:#}")).ok()
        };
        Ok((versions.iter().find_map(read), versions.first().copied().unwrap_or(0)))
    }

    /// The file appears whole or not at all, and never replaces another.
    pub fn save(&self, version: u64, bytes: &[u8]) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist_noclobber(self.path(version))?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path(version).display()))?;
        for old in self.versions()?.into_iter().skip(KEPT) {
            std::fs::remove_file(self.path(old))
                .with_context(|| format!("cannot remove {}", self.path(old).display()))?;
        }
        Ok(())
    }
}
