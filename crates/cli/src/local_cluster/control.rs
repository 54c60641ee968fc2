//! The socket between `cluster up` and the commands in other terminals.
//!
//! A socket's path is limited to about 100 bytes, so both sides enter the cluster's
//! directory and use a relative one.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::layout;

const SOCKET: &str = "control.sock";
const MESSAGE_BYTES_MAX: u64 = 1 << 20;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

/// Longer than any command takes.
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Serialize, Deserialize)]
pub enum NodeCommand {
    Status,
    Act(Action, u16),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Action {
    Stop,
    Kill,
    Start,
    Pause,
    Resume,
}

type Reply = Result<String, String>;

/// Has the cluster in `directory` carry out `command`, and returns what to print.
pub async fn send(directory: &Path, command: &NodeCommand) -> Result<String> {
    let connecting = async {
        std::env::set_current_dir(layout::root(directory))?;
        UnixStream::connect(SOCKET).await
    };
    let shown = directory.display();
    let mut stream = match connecting.await {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused
            ) =>
        {
            bail!(
                "no cluster is running in {shown}; start one with `highwater cluster up`, or name another --dir"
            )
        }
        stream => stream.with_context(|| format!("cannot reach the cluster in {shown}"))?,
    };

    let exchange = async {
        write(&mut stream, command).await?;
        read::<Reply>(&mut stream, REPLY_TIMEOUT).await
    };
    let reply = exchange
        .await
        .map_err(|_| anyhow!("the cluster in {shown} did not answer; it may be shutting down"))?;
    reply.map_err(|cause| anyhow!(cause))
}

pub struct Control(UnixListener);

impl Control {
    /// The caller holds the directory's lock, so a socket that is already there is stale.
    pub fn listen(root: &Path) -> Result<Self> {
        let bind = || {
            std::env::set_current_dir(root)?;
            let _ = std::fs::remove_file(SOCKET);
            UnixListener::bind(SOCKET)
        };
        bind()
            .map(Self)
            .with_context(|| format!("cannot create {}", root.join(SOCKET).display()))
    }

    pub async fn accept(&self) -> Result<UnixStream> {
        let (stream, _) = self.0.accept().await.context("cannot accept a command")?;
        Ok(stream)
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(SOCKET);
    }
}

/// Carries out one command. A caller that has left misses only the reply.
pub async fn serve(
    mut stream: UnixStream,
    execute: impl AsyncFnOnce(NodeCommand) -> Result<String>,
) {
    if let Ok(command) = read(&mut stream, COMMAND_TIMEOUT).await {
        let reply: Reply = execute(command).await.map_err(|error| format!("{error:#}"));
        let _ = write(&mut stream, &reply).await;
    }
}

async fn write(stream: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    stream.write_all(&postcard::to_stdvec(message)?).await?;
    Ok(stream.shutdown().await?)
}

async fn read<T: DeserializeOwned>(stream: &mut UnixStream, limit: Duration) -> Result<T> {
    let mut bytes = Vec::new();
    timeout(
        limit,
        stream.take(MESSAGE_BYTES_MAX).read_to_end(&mut bytes),
    )
    .await??;
    Ok(postcard::from_bytes(&bytes)?)
}
