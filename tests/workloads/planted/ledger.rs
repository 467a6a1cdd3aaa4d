// SPDX-License-Identifier: MIT
//! Threads that share a `std::sync::Mutex`. It follows the protocol of planted.c.
//! usage: ledger SECONDS

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, io, thread};

#[inline(never)]
fn post_entry(ledger: &Mutex<Duration>) {
    let asked = Instant::now();
    let mut waited = ledger.lock().unwrap();
    let got = Instant::now();
    *waited += got - asked;
    while got.elapsed() < Duration::from_micros(20) {}
}

fn main() {
    let length = Duration::from_secs_f64(env::args().nth(1).unwrap().parse().unwrap());
    let ledger = Box::new(Mutex::default());
    println!("ready");
    io::stdin().lines().next();
    let started = Instant::now();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while started.elapsed() < length {
                    post_entry(&ledger);
                }
            });
        }
    });
    println!("{}", ledger.lock().unwrap().as_nanos());
}
