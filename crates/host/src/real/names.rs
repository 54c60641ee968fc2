//! Looks up host names, so that a slow name server delays no connection for long.
//!
//! Each connect asks anew, since containers change their addresses. But a lookup runs on a
//! thread of its own, outlives the connect that began it, and is shared by all that need it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// Once a lookup has taken this long, the last answer serves until it ends.
const PROMPT: Duration = Duration::from_millis(50);

pub(super) static SYSTEM_NAMES: LazyLock<Names> = LazyLock::new(|| {
    Names::new(|name| {
        Ok((name, 0)
            .to_socket_addrs()?
            .map(|found| found.ip())
            .collect())
    })
});

type Resolve = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;
type Answer = Result<Vec<IpAddr>, Arc<io::Error>>;

#[derive(Clone)]
pub(super) struct Names {
    resolve: Arc<Resolve>,
    known: Arc<Mutex<HashMap<String, Name>>>,
}

#[derive(Default)]
struct Name {
    last_answer: Option<Vec<IpAddr>>,
    lookup: Option<Lookup>,
}

#[derive(Clone)]
struct Lookup {
    began: Instant,
    answer: watch::Receiver<Option<Answer>>,
}

impl Names {
    /// `resolve` may block.
    fn new(resolve: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static) -> Self {
        Self {
            resolve: Arc::new(resolve),
            known: Arc::default(),
        }
    }

    pub async fn addresses(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        if let Ok(address) = host.parse() {
            return Ok(vec![address]);
        }
        let (mut lookup, last_answer) = {
            let mut known = self.known.lock();
            let name = known.entry(host.to_owned()).or_default();
            let lookup = name.lookup.take().map_or_else(|| self.begin(host), Ok)?;
            (name.lookup.insert(lookup).clone(), name.last_answer.clone())
        };

        let answered = lookup.answer.wait_for(Option::is_some);
        let answered = match last_answer {
            None => answered.await,
            Some(last_answer) => match timeout_at(lookup.began + PROMPT, answered).await {
                Ok(answered) => answered,
                Err(_) => return Ok(last_answer),
            },
        };
        let answer = answered.ok().and_then(|answer| answer.clone());
        let answer = answer.ok_or_else(|| io::Error::other("the name lookup was abandoned"))?;
        answer.map_err(|error| io::Error::new(error.kind(), error))
    }

    fn begin(&self, host: &str) -> io::Result<Lookup> {
        let (sender, answer) = watch::channel(None);
        let (names, host) = (self.clone(), host.to_owned());
        let look_up = move || {
            let answer = (names.resolve)(&host).map_err(Arc::new);
            let mut known = names.known.lock();
            let before = known.remove(&host).and_then(|name| name.last_answer);
            if let last_answer @ Some(_) = answer.clone().ok().or(before) {
                let lookup = None;
                known.insert(
                    host,
                    Name {
                        last_answer,
                        lookup,
                    },
                );
            }
            sender.send_replace(Some(answer));
        };
        let began = Instant::now();
        let thread = std::thread::Builder::new().name("lookup".into());
        thread.spawn(look_up)?;
        Ok(Lookup { began, answer })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    const OLD: [u8; 4] = [127, 0, 0, 2];
    const NEW: [u8; 4] = [127, 0, 0, 3];

    /// A name server that is silent until it is given an answer, of which each lookup takes one.
    fn scripted() -> (Names, mpsc::Sender<Option<[u8; 4]>>) {
        let (answers, given) = mpsc::channel::<Option<[u8; 4]>>();
        let given = Mutex::new(given);
        let names = Names::new(move |_| {
            let answer = given.lock().recv().ok().flatten();
            Ok(vec![answer.ok_or(io::ErrorKind::NotFound)?.into()])
        });
        (names, answers)
    }

    async fn finish_lookup(names: &Names, answer: impl FnOnce()) {
        let mut lookup = names.known.lock()["broker"].lookup.clone().unwrap();
        answer();
        lookup.answer.wait_for(Option::is_some).await.unwrap();
    }

    #[tokio::test]
    async fn callers_share_one_lookup_that_outlives_them() {
        let (names, answers) = scripted();
        for _ in 0..100 {
            assert!(names.addresses("broker").now_or_never().is_none());
        }
        // Each lookup's thread holds the resolver.
        assert_eq!(Arc::strong_count(&names.resolve), 2);

        finish_lookup(&names, || answers.send(Some(OLD)).unwrap()).await;
        assert_eq!(
            names.addresses("broker").await.unwrap(),
            [IpAddr::from(OLD)]
        );
    }

    #[tokio::test]
    async fn the_last_answer_serves_without_a_wait_until_a_new_one_comes() {
        let (names, answers) = scripted();
        answers.send(Some(OLD)).unwrap();
        names.addresses("broker").await.unwrap();

        for (answer, meanwhile) in [(None, OLD), (Some(NEW), OLD), (None, NEW)] {
            let served = names.addresses("broker").await.unwrap();
            assert_eq!(served, [IpAddr::from(meanwhile)]);
            assert!(names.addresses("broker").now_or_never().is_some());
            finish_lookup(&names, || answers.send(answer).unwrap()).await;
        }
    }

    #[tokio::test]
    async fn an_unknown_name_is_an_error_and_is_not_remembered() {
        let (names, answers) = scripted();
        answers.send(None).unwrap();
        assert!(names.addresses("broker").await.is_err());
        assert!(names.known.lock().is_empty());
    }
}
