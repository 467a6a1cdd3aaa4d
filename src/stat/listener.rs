// SPDX-License-Identifier: MIT
//! Serves `/metrics`. A scrape gets the last sample's totals, and never causes a sample.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use tiny_http::{Header, Method, Request, Response, Server};

use super::{Dialect, Registry};

const DEFAULT_PORT: u16 = 9469;
/// A client that does not read holds up only one of these.
const THREADS: usize = 4;

/// A port alone is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("localhost").map_or(text, |rest| rest.trim_start_matches(':'));
    let on_loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    (text.is_empty().then(|| on_loopback(DEFAULT_PORT)))
        .or(text.parse().ok().map(on_loopback))
        .or(text.parse().ok())
        .or(text.parse::<IpAddr>().ok().map(|ip| (ip, DEFAULT_PORT).into()))
        .ok_or("expected a port, or an address such as 0.0.0.0:9469 or [::1]:9469")
}

pub struct Listener {
    server: Arc<Server>,
    latest: Arc<Mutex<Registry>>,
}

fn answer(request: Request, latest: &Mutex<Registry>) {
    let is_open = |header: &Header| {
        header.field.equiv("Accept")
            && header.value.as_str().contains("application/openmetrics-text")
    };
    let (dialect, media_type) = match request.headers().iter().any(is_open) {
        true => {
            (Dialect::OpenMetrics, "application/openmetrics-text; version=1.0.0; charset=utf-8")
        }
        false => (Dialect::Prometheus, "text/plain; version=0.0.4; charset=utf-8"),
    };
    let response = match (request.method(), request.url().split('?').next()) {
        (Method::Get | Method::Head, Some("/metrics")) => {
            let text = latest.lock().unwrap_or_else(PoisonError::into_inner).text(dialect);
            let header = Header::from_bytes("Content-Type", media_type).expect("it is ASCII");
            Response::from_data(text).with_header(header)
        }
        _ => Response::from_string("There is only GET /metrics.\n").with_status_code(404),
    };
    // A client that has gone away needs no answer.
    let _ = request.respond(response);
}

impl Listener {
    pub fn start(address: SocketAddr, registry: &Registry) -> Result<Self> {
        let server =
            Server::http(address).map_err(|why| anyhow!("cannot listen on {address}: {why}"))?;
        let listener =
            Self { server: Arc::new(server), latest: Arc::new(Mutex::new(registry.clone())) };
        for _ in 0..THREADS {
            let (server, latest) = (listener.server.clone(), listener.latest.clone());
            std::thread::spawn(move || {
                server.incoming_requests().for_each(|request| answer(request, &latest))
            });
        }
        Ok(listener)
    }

    pub fn url(&self) -> String {
        format!("http://{}/metrics", self.server.server_addr())
    }

    pub fn publish(&self, registry: &Registry) {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone_from(registry);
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
