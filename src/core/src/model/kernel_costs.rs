// SPDX-License-Identifier: MIT
//! The costs of a kernel lock's turns. They were fitted to the simulator, which runs the module's
//! own code. After a change to that code, check them with `scripts/bench forecasts`.

/// What a turn costs besides its work and its data. All but `delegated_ns` count transfers.
pub struct Costs {
    /// In a turn of the stock lock.
    pub stock: f64,
    /// In a turn in ring order, between neighbours.
    pub near: f64,
    /// In such a turn, between any two CPUs. Newcomers take the lock's line from the holder.
    pub far: f64,
    /// What a paravirtual guest adds to `far`, since its turns do not carry the pending bit.
    pub far_in_guest: f64,
    /// The instructions of a delegated section, with the switch to its stack.
    pub delegated_ns: f64,
    /// In a delegated section. A sleeping lock records each owner, and its waiters may need waking.
    pub delegated: f64,
    /// In starting a batch, before its prefetches have got ahead.
    pub batch: f64,
}

const SPINLOCK: Costs = Costs {
    stock: 2.6,
    near: 1.7,
    far: 0.9,
    far_in_guest: 1.0,
    delegated_ns: 107.0,
    delegated: 0.0,
    batch: 23.0,
};
const SLEEPING_LOCK: Costs = Costs {
    stock: 3.7,
    near: 1.6,
    far: 1.8,
    far_in_guest: 0.0,
    delegated_ns: 190.0,
    delegated: 1.9,
    batch: 40.0,
};

impl Costs {
    pub fn of(sleeps: bool) -> &'static Self {
        if sleeps { &SLEEPING_LOCK } else { &SPINLOCK }
    }
}
