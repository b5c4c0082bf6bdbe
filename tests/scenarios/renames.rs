//! Anyone in the project can rename anything. That is drift: `plan` shows it, `up` names it back, and nothing breaks.
