// SPDX-License-Identifier: MIT
//! Samples of what servers do between two system calls, as ordinary compiled code that calls this
//! machine's libc.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::hint::black_box;
use std::{array, ptr};

use fastrand::Rng;

use super::servers::{Nginx, Redis};

/// The number of different inputs. Successive runs take different ones, so that they do not all
/// branch alike.
pub const INPUTS: usize = 256;
const PACKET_BYTES: usize = 256;
const UDP: u8 = 17;

pub struct Inputs {
    packets: [[u8; PACKET_BYTES]; INPUTS],
    pub requests: [CString; INPUTS],
    pub commands: [CString; INPUTS],
    pub keys: [String; INPUTS],
    values: HashMap<String, u64>,
    pub redis: Option<Redis>,
    pub nginx: Option<Nginx>,
}

/// A function that handles the input at an index, and returns a value that depends on all its work.
pub type Sample = extern "C" fn(&Inputs, usize) -> u64;

pub const SAMPLES: [(&str, Sample); 7] = [
    ("checksum", checksum),
    ("filter", filter),
    ("parse", parse),
    ("lookup", lookup),
    ("format", format),
    ("copy", copy),
    ("clock", clock),
];

impl Inputs {
    pub fn new(redis: Option<Redis>, nginx: Option<Nginx>) -> Box<Self> {
        let rng = &mut Rng::with_seed(1);
        let keys: [_; INPUTS] = array::from_fn(|_| format!("user:{}", rng.u64(..) >> rng.u8(..56)));
        let request = |index: usize| {
            let (key, length) = (&keys[index], rng.u16(..));
            let headers = format!("Host: example\r\nAccept: */*\r\nContent-Length: {length}\r\n");
            CString::new(format!("PUT /{key} HTTP/1.1\r\n{headers}\r\n")).unwrap_or_default()
        };
        Box::new(Self {
            requests: array::from_fn(request),
            packets: array::from_fn(|_| packet(rng)),
            values: keys.iter().skip(INPUTS / 8).map(|key| (key.clone(), rng.u64(..))).collect(),
            commands: array::from_fn(|it| {
                CString::new(format!("GET {}", keys[it])).unwrap_or_default()
            }),
            keys,
            redis,
            nginx,
        })
    }
}

fn packet(rng: &mut Rng) -> [u8; PACKET_BYTES] {
    let mut packet = array::from_fn(|_| rng.u8(..));
    packet[12..15].copy_from_slice(&[0x08, 0x00, 0x45]);
    packet[23] = if rng.u8(..8) == 0 { 6 } else { UDP };
    packet
}

/// Computes the Internet checksum of a packet, which is a loop over a buffer.
extern "C" fn checksum(inputs: &Inputs, index: usize) -> u64 {
    let words = black_box(&inputs.packets[index][..]).chunks_exact(2);
    let mut sum: u64 = words.map(|word| u64::from(u16::from_be_bytes([word[0], word[1]]))).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum
}

/// Extracts the flow of a UDP packet, which takes a few loads and branches.
extern "C" fn filter(inputs: &Inputs, index: usize) -> u64 {
    let flow = |packet: &[u8]| {
        let ip = packet.get(12..)?.strip_prefix(&[0x08, 0x00])?;
        let ports = ip.get(4 * usize::from(ip.first()? & 15)..)?.first_chunk()?;
        let addresses = u64::from_be_bytes(*ip.get(12..)?.first_chunk()?);
        (ip[9] == UDP).then(|| addresses ^ u64::from(u32::from_be_bytes(*ports)))
    };
    flow(black_box(&inputs.packets[index])).unwrap_or(0)
}

/// Finds one header of an HTTP request, which takes many short calls into libc.
extern "C" fn parse(inputs: &Inputs, index: usize) -> u64 {
    const NAME: &std::ffi::CStr = c"content-length:";
    let mut line = inputs.requests[index].as_ptr();
    // SAFETY: each request has that header, and ends in a zero.
    unsafe {
        while libc::strncasecmp(line, NAME.as_ptr(), NAME.count_bytes()) != 0 {
            line = libc::strchr(line, b'\n'.into()).add(1);
        }
        libc::strtoul(line.add(NAME.count_bytes()), ptr::null_mut(), 10)
    }
}

/// Looks up a string in a hash table that uses SipHash, as Redis's tables do.
extern "C" fn lookup(inputs: &Inputs, index: usize) -> u64 {
    inputs.values.get(&inputs.keys[index]).copied().unwrap_or(0)
}

/// Formats a reply with `snprintf`, which is a long path with jump tables and function pointers.
extern "C" fn format(inputs: &Inputs, index: usize) -> u64 {
    let (key, mut reply) = (&inputs.keys[index], [0_u8; 64]);
    let (text, bytes, pattern) = (key.as_ptr(), key.len() as i32, c"VALUE %.*s %zu\r\n".as_ptr());
    // SAFETY: the arguments match the pattern, and the size is the buffer's.
    let length = unsafe {
        libc::snprintf(reply.as_mut_ptr().cast(), reply.len(), pattern, bytes, text, index)
    };
    u64::from(reply[length as usize - 3]) << length
}

/// Copies a request with `malloc`, `memcpy` and `free`.
extern "C" fn copy(inputs: &Inputs, index: usize) -> u64 {
    let request = black_box(inputs.requests[index].as_bytes().to_vec());
    request[request.len() - 5].into()
}

/// Reads the time through the vDSO.
extern "C" fn clock(_: &Inputs, _: usize) -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: -1 };
    // SAFETY: it writes `now` alone.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    (0..1_000_000_000).contains(&now.tv_nsec).into()
}
