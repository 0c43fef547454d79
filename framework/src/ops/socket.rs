//! The admin socket in a store's directory. A connection carries one line of JSON each way.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::service::serve_each;
use super::{MAX_REQUEST_BYTES, Request, Response, Service, protocol};
use crate::dead_letters::Store;
use crate::{Error, ErrorKind, Handle};

const NAME: &str = "admin.sock";
/// For sending a request or an answer, and for waiting for the answer.
const TIMEOUT: Duration = Duration::from_mins(1);

/// Serves a worker until the service is dropped. A worker whose disk cannot hold a socket runs without one.
pub(crate) fn serve(worker: Handle, store: &Store) -> Result<Option<Service>, Error> {
    let file = SocketFile(store.clone());
    let listener = match file.bind() {
        Ok(listener) => listener,
        Err(error) => {
            let store = store.path().display();
            tracing::warn!(%error, %store, "cannot open the admin socket; commands need http.listen, or the worker stopped");
            return Ok(None);
        }
    };
    let serve = async move {
        let (_file, listener) = (file, UnixListener::from_std(listener)?);
        serve_each(|| async { Ok(answer(worker.clone(), listener.accept().await?.0)) }).await
    };
    Service::spawn("pawl-admin", serve).map(Some)
}

/// `None` if no worker listens, whether or not one has left its socket behind.
pub(super) async fn connect(directory: &Path) -> Result<Option<UnixStream>, Error> {
    use io::ErrorKind::{ConnectionRefused, NotADirectory, NotFound};

    let connect = async {
        let address = Address::of(directory)?;
        UnixStream::connect(&address.path).await
    };
    match connect.await {
        Ok(stream) => Ok(Some(stream)),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | ConnectionRefused) => Ok(None),
        Err(error) => Err(unreachable(directory, &error)),
    }
}

pub(super) async fn ask(directory: &Path, request: &Request) -> Result<Response, Error> {
    let line = to_line(request).map_err(|error| unreachable(directory, &error))?;
    if line.len() > MAX_REQUEST_BYTES {
        return Err(protocol::too_large());
    }
    let mut stream = connect(directory).await?.ok_or_else(|| no_worker(directory))?;
    let exchange = async {
        timeout(TIMEOUT, stream.write_all(&line)).await??;
        let answer = read_line(&mut stream, u64::MAX).await?;
        if !answer.ends_with(b"\n") {
            return Err(io::Error::other("it stopped before it answered"));
        }
        Ok(serde_json::from_slice(&answer)?)
    };
    exchange.await.map_err(|error| unreachable(directory, &error))
}

pub(super) fn no_worker(directory: &Path) -> Error {
    let message = format!(
        "no worker is running on the store at {}; start it, or give the directory that its dead_letters.path names",
        directory.display()
    );
    Error::new(ErrorKind::Unreachable, message)
}

async fn answer(worker: Handle, mut stream: UnixStream) -> io::Result<()> {
    // The file's mode says the same, but only from a moment after it is made.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let response = match read_line(&mut stream, MAX_REQUEST_BYTES as u64 + 1).await? {
        line if line.is_empty() => return Ok(()),
        line if line.len() > MAX_REQUEST_BYTES => protocol::too_large().into(),
        line => protocol::answer_json(&worker, &line).await,
    };
    timeout(TIMEOUT, stream.write_all(&to_line(&response)?)).await?
}

async fn read_line(stream: &mut UnixStream, limit: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    timeout(TIMEOUT, BufReader::new(stream.take(limit)).read_until(b'\n', &mut line)).await??;
    Ok(line)
}

fn to_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

fn unreachable(directory: &Path, error: &io::Error) -> Error {
    let (kind, mend) = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            (ErrorKind::Denied, "run this as the user that the worker runs as")
        }
        _ => (ErrorKind::Unreachable, "see the worker's log"),
    };
    Error::new(
        kind,
        format!("cannot reach the worker of the store at {}: {error}; {mend}", directory.display()),
    )
}

/// Keeps the store, and so its lock, until the file is removed. If the lock went first, the next worker could start
/// and bind its own socket, which this would then remove.
struct SocketFile(Store);

impl SocketFile {
    fn bind(&self) -> io::Result<std::os::unix::net::UnixListener> {
        let address = Address::of(self.0.path())?;
        // A worker that was killed has left its own.
        let _ = fs::remove_file(&address.path);
        let listener = std::os::unix::net::UnixListener::bind(&address.path)?;
        fs::set_permissions(&address.path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0.path().join(NAME));
    }
}

/// A path to the socket that fits the hundred or so bytes of an address, for as long as this lives.
struct Address {
    path: PathBuf,
    _directory: Option<File>,
    link: Option<PathBuf>,
}

impl Address {
    fn of(directory: &Path) -> io::Result<Self> {
        let path = directory.join(NAME);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self { path, _directory: None, link: None });
        }
        let open = File::open(directory)?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd()));
        if by_descriptor.exists() {
            return Ok(Self { path: by_descriptor.join(NAME), _directory: Some(open), link: None });
        }
        let link = std::env::temp_dir().join(format!("pawl-{:016x}", fastrand::u64(..)));
        std::os::unix::fs::symlink(directory.canonicalize()?, &link)?;
        Ok(Self { path: link.join(NAME), _directory: None, link: Some(link) })
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        if let Some(link) = &self.link {
            let _ = fs::remove_file(link);
        }
    }
}
