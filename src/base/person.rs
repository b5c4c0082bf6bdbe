//! Whoever started the run, for work that may have to ask them for a secret.

use async_trait::async_trait;

#[async_trait]
pub trait Person: Send + Sync {
    /// Keeps a secret that was got at run time out of everything that is printed or logged.
    fn keep_secret(&self, secret: &str);

    /// Whether there is a terminal to ask on.
    fn is_there(&self) -> bool;

    /// Shows `text` whatever the verbosity, and keeps it out of the log.
    fn tell(&self, text: &str);

    /// The line typed, unseen, after `question`. `None` if none comes.
    async fn ask_secret(&self, question: &str) -> Option<String>;
}
