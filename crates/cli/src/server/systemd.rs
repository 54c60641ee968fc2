//! Tells systemd how the node stands, as `sd_notify(3)` describes.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tracing::warn;

/// Does nothing unless the node runs in a unit of `Type=notify`. Returns whether that is all that
/// there is to do, which it is not while systemd's queue is full.
pub fn notify(message: &str) -> bool {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else {
        return true;
    };
    match send(&name, message) {
        Ok(()) => true,
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
        Err(error) => {
            warn!("cannot notify systemd at {}: {error}", name.display());
            true
        }
    }
}

fn send(name: &OsStr, message: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(message.as_bytes(), &address(name)?)?;
    Ok(())
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
