//! Secrets of our own making.

use super::error::{Error, Result};

pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut random)
        .map_err(|_| Error::failed("the system gives no random numbers"))?;
    Ok(data_encoding::HEXLOWER.encode(&random))
}
