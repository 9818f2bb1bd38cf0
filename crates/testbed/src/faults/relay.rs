//! A network that fails on command.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio::task::JoinSet;

use crate::{Result, Task, block_on};

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Close,
    Silence,
}

/// Passes TCP connections on to one loopback address.
pub struct Relay {
    /// Where it listens.
    pub address: String,
    is_cut: Arc<AtomicBool>,
    endings: broadcast::Sender<Ending>,
    _task: Task,
}

impl Relay {
    /// Starts passing connections on to `target`.
    pub fn start(target: &str) -> Result<Self> {
        let listener = block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?.to_string();
        let (is_cut, endings) = (Arc::new(AtomicBool::new(false)), broadcast::Sender::new(8));
        let (refuses, ends, target) = (is_cut.clone(), endings.clone(), target.to_owned());
        let _task = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let ending = ends.subscribe();
                if !refuses.load(SeqCst) {
                    connections.spawn(pass_on(client, target.clone(), ending));
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, is_cut, endings, _task })
    }

    /// Closes every connection, and each new one until [`Relay::mend`].
    pub fn cut(&self) {
        self.is_cut.store(true, SeqCst);
        let _ = self.endings.send(Ending::Close);
    }

    /// Lets new connections through again.
    pub fn mend(&self) {
        self.is_cut.store(false, SeqCst);
    }

    /// Leaves the present connections open but passes nothing on, as a NAT that forgets them does.
    pub fn forget(&self) {
        let _ = self.endings.send(Ending::Silence);
    }
}

async fn pass_on(
    mut client: TcpStream,
    target: String,
    mut ending: broadcast::Receiver<Ending>,
) -> Result {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::select! {
        biased;
        ending = ending.recv() => if ending? == Ending::Silence { pending().await },
        copied = copy_bidirectional(&mut client, &mut server) => drop(copied?),
    }
    Ok(())
}
