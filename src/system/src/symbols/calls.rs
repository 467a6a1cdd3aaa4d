// SPDX-License-Identifier: MIT
//! Recovers the functions that a tail call has taken off a stack.
//!
//! A function that ends by jumping to another leaves no frame. That hides many holders, since an
//! unlock is often a function's last step, and it hides the public names of a stripped C library.
//! The instruction before a return address still says which function was called.

use super::binary::Binary;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: [u8; 1] = [0xf2];

/// The function that a call instruction names.
pub enum Callee<'a> {
    /// The function at this address in the same binary.
    Own(u64),
    /// A function that the loader finds by this name.
    Imported(&'a str),
}

fn relative(next: u64, offset: [u8; 4]) -> u64 {
    next.wrapping_add_signed(i32::from_le_bytes(offset).into())
}

/// Returns the slot that the stub of the procedure linkage table at `address` jumps through.
fn slot_of_stub(binary: &Binary, address: u64) -> Option<u64> {
    let stub = binary.code::<11>(address)?;
    let jump = stub.strip_prefix(&ENDBR64).unwrap_or(&stub);
    let jump = jump.strip_prefix(&BND_PREFIX).unwrap_or(jump);
    let &[0xff, 0x25, a, b, c, d, ref rest @ ..] = jump else { return None };
    Some(relative(address + (stub.len() - rest.len()) as u64, [a, b, c, d]))
}

/// Returns the function that was called by the instruction before `return_address`, unless the call
/// was through a pointer.
pub fn callee(binary: &Binary, return_address: u64) -> Option<Callee<'_>> {
    let imported = |slot| binary.imports.get(&slot).map(|name| Callee::Imported(name));
    match binary.code::<6>(return_address.checked_sub(6)?)? {
        [0xff, 0x15, offset @ ..] => imported(relative(return_address, offset)),
        [_, 0xe8, offset @ ..] => {
            let target = relative(return_address, offset);
            let own = || binary.symbol(target).filter(|it| it.address == target);
            slot_of_stub(binary, target)
                .and_then(imported)
                .or_else(|| own().map(|_| Callee::Own(target)))
        }
        _ => None,
    }
}
