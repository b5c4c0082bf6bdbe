//! The one wait: its pace, its deadline, and what it says meanwhile and at the end.

use std::time::Duration;

use jiff::SignedDuration;
use tokio::time::Instant;

use crate::base::error::{Error, Result};
use crate::base::events::Progress;
use crate::base::stop::Stop;

/// What a wait is still waiting for; `None` when it is over.
pub type Obstacle = Option<String>;

pub struct Wait<'a> {
    stop: &'a Stop,
    began: Instant,
    limit: Duration,
    progress: Option<&'a Progress>,
    /// What has not happened when the time is up.
    failure: Option<&'a str>,
    brisk: bool,
}

impl Stop {
    pub fn wait(&self, limit: Duration) -> Wait<'_> {
        Wait { stop: self, began: Instant::now(), limit, progress: None, failure: None, brisk: false }
    }
}

impl<'a> Wait<'a> {
    pub fn told(self, progress: &'a Progress) -> Self {
        Self { progress: Some(progress), ..self }
    }

    pub fn failing(self, failure: &'a str) -> Self {
        Self { failure: Some(failure), ..self }
    }

    /// For looks that cost the other side little.
    pub fn brisk(self) -> Self {
        Self { brisk: true, ..self }
    }

    pub async fn until(self, mut look: impl AsyncFnMut() -> Result<Obstacle>) -> Result<()> {
        while let Some(obstacle) = look().await? {
            self.pause(&obstacle).await?;
        }
        Ok(())
    }

    /// Between two looks: longer, the longer the wait has lasted.
    pub async fn pause(&self, obstacle: &str) -> Result<()> {
        self.check(obstacle)?;
        let (waited, ms) = (self.began.elapsed(), Duration::from_millis);
        let (least, most) =
            if self.brisk { (ms(25), ms(2000)) } else { ((waited / 2).clamp(ms(100), ms(500)), ms(5000)) };
        self.stop.sleep((waited / 10).clamp(least, most)).await
    }

    /// The same without the sleep, for a waiter that is woken by a watch or a shared poll.
    pub fn check(&self, obstacle: &str) -> Result<()> {
        if self.began.elapsed() < self.limit {
            self.progress.iter().for_each(|progress| progress.say(obstacle));
            return Ok(());
        }
        let limit = SignedDuration::from_secs(self.limit.as_secs_f64().round() as i64);
        Err(Error::failed(match self.failure {
            Some(failure) => format!("{failure} within {limit:#}: {obstacle}"),
            None => format!("{obstacle} after {limit:#}"),
        }))
    }
}
