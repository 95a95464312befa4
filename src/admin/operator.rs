//! The socket in the data directory, through which the operator on the broker's host needs no password.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

pub struct OperatorSocket {
    directory: File,
}

impl OperatorSocket {
    pub fn in_directory(path: &Path) -> io::Result<Self> {
        File::open(path).map(|directory| Self { directory })
    }

    /// A socket's path may have only 107 bytes, so it goes through the open directory.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/ctl.sock", self.directory.as_raw_fd()).into()
    }

    /// The caller holds the directory's lock, so a socket that is there already is dead.
    pub(super) fn bind(&self) -> io::Result<UnixListener> {
        self.remove();
        let listener = UnixListener::bind(self.path())?;
        fs::set_permissions(self.path(), Permissions::from_mode(0o600)).map(|()| listener)
    }

    pub(super) fn remove(&self) {
        fs::remove_file(self.path()).ok();
    }
}

/// Only the broker's own account and root are operators, whatever the socket's mode was when they connected.
pub fn is_operator(socket: &UnixStream) -> bool {
    socket.peer_cred().is_ok_and(|peer| [0, rustix::process::geteuid().as_raw()].contains(&peer.uid()))
}
