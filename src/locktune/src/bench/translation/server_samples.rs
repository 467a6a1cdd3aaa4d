// SPDX-License-Identifier: MIT
//! Samples that run the machine code of real servers.
#![allow(unsafe_code)]

use super::samples::{Inputs, Sample};
use super::servers::Buffer;

const REDIS: [(&str, Sample); 2] = [("redis-command", redis_command), ("redis-reply", redis_reply)];
const NGINX: [(&str, Sample); 2] = [("nginx-request", nginx_request), ("nginx-reply", nginx_reply)];
/// More words than nginx's `ngx_http_request_t` has in any build.
const REQUEST_WORDS: usize = 256;

/// Returns the samples whose servers were found.
pub fn available(inputs: &Inputs) -> impl Iterator<Item = (&'static str, Sample)> {
    inputs.redis.iter().flat_map(|_| REDIS).chain(inputs.nginx.iter().flat_map(|_| NGINX))
}

/// Splits an inline command into its words, and hashes its name and its key.
extern "C" fn redis_command(inputs: &Inputs, index: usize) -> u64 {
    let (Some(redis), mut count) = (&inputs.redis, 0) else { return 0 };
    // SAFETY: each command has two words, and ends in a zero.
    unsafe {
        let words = (redis.split_arguments)(inputs.commands[index].as_ptr(), &mut count);
        let hash = (redis.hash_command)(*words) ^ (redis.hash_key)(*words.add(1));
        (redis.free_arguments)(words, count);
        hash
    }
}

/// Builds a bulk reply in a string that has to grow.
extern "C" fn redis_reply(inputs: &Inputs, index: usize) -> u64 {
    let (Some(redis), key) = (&inputs.redis, &inputs.keys[index]) else { return 0 };
    // SAFETY: the arguments match the pattern, and each string is freed once.
    unsafe {
        let (value, reply) =
            ((redis.new_string)(key.as_ptr(), key.len()), (redis.new_string)(b"$".as_ptr(), 1));
        let reply = (redis.append_formatted)(reply, c"%U\r\n%S\r\n".as_ptr(), key.len(), value);
        let last = *reply.add(key.len()) as u64;
        [value, reply].into_iter().for_each(|string| (redis.free_string)(string));
        last
    }
}

/// Parses a request's first line and its headers.
extern "C" fn nginx_request(inputs: &Inputs, index: usize) -> u64 {
    let (Some(nginx), text) = (&inputs.nginx, &inputs.requests[index]) else { return 0 };
    let mut request = [0_usize; REQUEST_WORDS];
    let (request, position) = (request.as_mut_ptr().cast(), text.as_ptr());
    let mut buffer = Buffer { position, last: position.wrapping_add(text.count_bytes()) };
    // SAFETY: nginx starts a request as zeros too, and reads only between the buffer's pointers.
    unsafe {
        let mut status = (nginx.parse_request_line)(request, &mut buffer);
        while status == 0 {
            status = (nginx.parse_header_line)(request, &mut buffer, 0);
        }
    }
    (buffer.position.addr() - position.addr()) as u64
}

/// Writes the headers that differ between replies.
extern "C" fn nginx_reply(inputs: &Inputs, index: usize) -> u64 {
    let (Some(nginx), mut reply) = (&inputs.nginx, [0_u8; 128]) else { return 0 };
    let (length, time) = (inputs.keys[index].len() << (index % 16), 1_700_000_000 + 9973 * index);
    // SAFETY: the arguments match the patterns, and the text fits.
    let end = unsafe {
        let pattern = c"Content-Length: %O\r\nLast-Modified: ".as_ptr();
        let end =
            (nginx.format_time)((nginx.format)(reply.as_mut_ptr(), pattern, length), time as i64);
        (nginx.format)(end, c"\r\nETag: \"%xT-%xO\"\r\n".as_ptr(), time, length)
    };
    let length = end.addr() - reply.as_ptr().addr();
    u64::from(reply[length - 4]) + length as u64
}
