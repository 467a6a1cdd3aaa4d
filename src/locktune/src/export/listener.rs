// SPDX-License-Identifier: MIT
//! Serves `/metrics`. A scrape gets the last sample's totals, and never causes a sample.
//!
//! One thread serves every client, and no client can hold it up. A connection carries one request,
//! whose body is never read. It has a time limit, and the oldest connection makes way when there
//! are too many.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::{Dialect, Registry};

const DEFAULT_PORT: u16 = 9469;
const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// The time that a client has to send its request line and headers.
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
/// The time that a client has for the whole exchange, including reading the answer.
const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
/// The pause after a failure to accept a connection, so that a lasting failure does not spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

/// Parses the argument of `--listen`. A port without an address is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("localhost").map_or(text, |rest| rest.trim_start_matches(':'));
    let on_loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    (text.is_empty().then(|| on_loopback(DEFAULT_PORT)))
        .or(text.parse().ok().map(on_loopback))
        .or(text.parse().ok())
        .or(text.parse::<IpAddr>().ok().map(|ip| (ip, DEFAULT_PORT).into()))
        .ok_or("expected a port, or an address such as 0.0.0.0:9469 or [::1]:9469")
}

/// One sample's totals. Each dialect's text is made once, and all the clients share it.
struct Snapshot {
    registry: Registry,
    prometheus: OnceLock<Bytes>,
    open_metrics: OnceLock<Bytes>,
}

impl Snapshot {
    fn of(registry: &Registry) -> Arc<Self> {
        let registry = registry.clone();
        Arc::new(Self { registry, prometheus: OnceLock::new(), open_metrics: OnceLock::new() })
    }

    /// Returns the media type and the text in this dialect.
    fn render(&self, dialect: Dialect) -> (&'static str, Bytes) {
        let (media_type, text) = match dialect {
            Dialect::Prometheus => ("text/plain; version=0.0.4; charset=utf-8", &self.prometheus),
            Dialect::OpenMetrics => {
                ("application/openmetrics-text; version=1.0.0; charset=utf-8", &self.open_metrics)
            }
        };
        (media_type, text.get_or_init(|| self.registry.text(dialect).into()).clone())
    }
}

type Latest = Arc<Mutex<Arc<Snapshot>>>;

fn answer(request: &Request<Incoming>, latest: &Latest) -> Response<Full<Bytes>> {
    let is_scrape = matches!(*request.method(), Method::GET | Method::HEAD)
        && request.uri().path() == "/metrics";
    let (status, (media_type, text)) = if is_scrape {
        let mut accepted = request.headers().get_all(ACCEPT).iter().flat_map(|of| of.to_str());
        let dialect = match accepted.any(|types| types.contains("application/openmetrics-text")) {
            true => Dialect::OpenMetrics,
            false => Dialect::Prometheus,
        };
        let snapshot = latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        (StatusCode::OK, snapshot.render(dialect))
    } else {
        (StatusCode::NOT_FOUND, ("text/plain", "There is only GET /metrics.\n".into()))
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, media_type);
    response.body(text.into()).expect("the header is ASCII")
}

async fn serve(stream: TcpStream, latest: Latest) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, &latest))));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_LIMIT)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    // A client that is too slow, speaks no HTTP or has gone away needs no answer.
    let _ = tokio::time::timeout(CONNECTION_LIMIT, connection).await;
}

/// Aborts the oldest connection, and returns once its descriptor is free again.
async fn close_oldest(open: &mut VecDeque<JoinHandle<()>>) {
    if let Some(oldest) = open.pop_front() {
        oldest.abort();
        let _ = oldest.await;
    }
}

/// Accepts connections for ever. No failure to accept one is a reason to give up the port.
async fn accept(socket: TcpListener, latest: Latest, max_connections: usize) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = socket.accept().await;
        open.retain(|connection| !connection.is_finished());
        match accepted {
            Ok((stream, _)) => {
                if open.len() >= max_connections {
                    close_oldest(&mut open).await;
                }
                open.push_back(tokio::spawn(serve(stream, latest.clone())));
                // A request that has arrived is answered before newer connections can displace it.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                    close_oldest(&mut open).await;
                }
            }
        }
    }
}

/// Returns how many connections may be open at once. Clients get at most half of the free
/// descriptors, because taking a sample needs some too.
fn connection_limit() -> usize {
    let allowed = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let in_use = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    (allowed.saturating_sub(in_use) / 2).clamp(1, MAX_CONNECTIONS)
}

/// A handle to the metrics server, whose thread runs until the process ends.
pub struct Listener {
    address: SocketAddr,
    latest: Latest,
}

impl Listener {
    pub fn start(address: SocketAddr, registry: &Registry) -> Result<Self> {
        let start = || -> std::io::Result<Self> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let socket = runtime.block_on(TcpListener::bind(address))?;
            let latest = Arc::new(Mutex::new(Snapshot::of(registry)));
            let listener = Self { address: socket.local_addr()?, latest: latest.clone() };
            let server = accept(socket, latest, connection_limit());
            std::thread::Builder::new()
                .name("metrics".into())
                .spawn(move || runtime.block_on(server))?;
            Ok(listener)
        };
        start().with_context(|| format!("cannot listen on {address}"))
    }

    pub fn url(&self) -> String {
        format!("http://{}/metrics", self.address)
    }

    /// Makes later scrapes get the registry's current values.
    pub fn publish(&self, registry: &Registry) {
        let snapshot = Snapshot::of(registry);
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = snapshot;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_address_that_is_spelt_out_leaves_loopback() {
        for (text, meant) in [
            ("localhost", Some("127.0.0.1:9469")),
            ("localhost:80", Some("127.0.0.1:80")),
            ("9100", Some("127.0.0.1:9100")),
            ("::1", Some("[::1]:9469")),
            ("0.0.0.0:1", Some("0.0.0.0:1")),
            (":9100", None),
            ("70000", None),
        ] {
            assert_eq!(super::address(text).ok().map(|at| at.to_string()).as_deref(), meant);
        }
    }
}
