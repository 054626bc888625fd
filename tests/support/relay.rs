//! A TCP relay on loopback, with which a test can freeze, drop or slow the link to the training service.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Clear,
    /// Connections stay open, but no data passes.
    Frozen,
    /// Connections are closed.
    Dropped,
    /// At most this many bytes per second pass in each direction.
    Slow(f64),
}

/// A running relay. Its threads end soon after it is dropped.
pub struct Relay {
    pub address: String,
    link: Arc<Mutex<Link>>,
}

/// How often the threads check whether the link's state has changed.
const POLL_PERIOD: Duration = Duration::from_millis(10);

fn state(link: &Weak<Mutex<Link>>) -> Option<Link> {
    link.upgrade().map(|link| *link.lock().unwrap())
}

/// Copies one direction of a connection, until either end closes or the link is dropped.
fn forward(mut from: TcpStream, mut to: TcpStream, link: Weak<Mutex<Link>>) {
    let mut buffer = [0; 1024];
    from.set_read_timeout(Some(POLL_PERIOD)).unwrap();
    while let Some(link) = state(&link).filter(|link| *link != Link::Dropped) {
        if link == Link::Frozen {
            std::thread::sleep(POLL_PERIOD);
            continue;
        }
        match (from.read(&mut buffer), link) {
            (Err(error), _) if dmrac_proto::address::is_passing(&error) => {}
            (Ok(len @ 1..), _) if to.write_all(&buffer[..len]).is_err() => break,
            (Ok(len @ 1..), Link::Slow(rate)) => std::thread::sleep(Duration::from_secs_f64(len as f64 / rate)),
            (Ok(1..), _) => {}
            _ => break,
        }
    }
    to.shutdown(Shutdown::Both).ok();
}

impl Relay {
    pub fn to(service: &str) -> Self {
        let (listener, link) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Link::Clear)));
        listener.set_nonblocking(true).unwrap();
        let (address, service, weak) =
            (listener.local_addr().unwrap().to_string(), service.to_string(), Arc::downgrade(&link));
        std::thread::spawn(move || {
            while state(&weak).is_some() {
                let Ok((client, upstream)) =
                    listener.accept().and_then(|(client, _)| Ok((client, TcpStream::connect(&service)?)))
                else {
                    std::thread::sleep(POLL_PERIOD);
                    continue;
                };
                client.set_nonblocking(false).unwrap();
                for (from, to) in [(&client, &upstream), (&upstream, &client)] {
                    let (from, to, weak) = (from.try_clone().unwrap(), to.try_clone().unwrap(), weak.clone());
                    std::thread::spawn(move || forward(from, to, weak));
                }
            }
        });
        Self { address, link }
    }

    pub fn set(&self, link: Link) {
        *self.link.lock().unwrap() = link;
    }
}
