//! A token bucket, which limits how often clients can connect and make requests.

use std::{cell::Cell, time::Instant};

#[derive(Clone, Copy)]
pub struct Rate {
    /// How many HTTP connections or requests are allowed each second, in the long run.
    pub per_second: f64,
    /// How many HTTP connections or requests are allowed at once after a quiet time.
    pub burst: f64,
}

pub struct RateLimit {
    rate: Rate,
    /// The number of tokens in the bucket, and when they were counted.
    tokens: Cell<(f64, Instant)>,
}

impl RateLimit {
    pub fn new(rate: Rate) -> Self {
        Self { rate, tokens: Cell::new((rate.burst, Instant::now())) }
    }

    /// Takes a token from the rate limiter's bucket if there is one, and returns whether there was.
    pub fn allows(&self) -> bool {
        let ((tokens, then), now) = (self.tokens.get(), Instant::now());
        let refill = (now - then).as_secs_f64() * self.rate.per_second;
        let tokens = (tokens + refill).min(self.rate.burst);
        self.tokens.set((if tokens >= 1.0 { tokens - 1.0 } else { tokens }, now));
        tokens >= 1.0
    }
}
