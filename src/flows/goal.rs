//! What the driver is given: a goal, which plans one pass at a time.

use std::marker::PhantomData;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;

use crate::base::error::{Error, Problem, Result};
use crate::base::events::Progress;
use crate::base::step::Step;
use crate::engine::execute::Outcome;
use crate::engine::plan::{Action, Outline, Plan};
use crate::openstack::lease::Purpose;
use crate::openstack::plan::Note;

pub type Work<'a> = Box<dyn Job + 'a>;

#[async_trait(?Send)]
pub trait Job {
    async fn run(self: Box<Self>, progress: Progress) -> Result<()>;
}

struct Call<S, F>(S, PhantomData<F>);

#[async_trait(?Send)]
impl<S: FnOnce(Progress) -> F, F: Future<Output = Result<()>>> Job for Call<S, F> {
    async fn run(self: Box<Self>, progress: Progress) -> Result<()> {
        (self.0)(progress).await
    }
}

pub fn work<'a, F: Future<Output = Result<()>> + 'a>(start: impl FnOnce(Progress) -> F + 'a) -> Work<'a> {
    Box::new(Call(start, PhantomData))
}

/// Work that reports for itself, and is shown as `parts`.
pub fn nested<'a>(step: Step, parts: Outline, future: impl Future<Output = Result<()>> + 'a) -> Action<Work<'a>> {
    let future = future.boxed_local();
    Action::of_parts(step, parts, work(|_| future))
}

/// What one observation calls for. `upi plan` prints it, and the driver runs it.
#[derive(Default)]
pub struct Pass<'a> {
    pub plan: Plan<Work<'a>>,
    pub notes: Vec<Note>,
    /// Shown with the question.
    pub warnings: Vec<Problem>,
    /// The steps whose hooks go around its actions.
    pub hooked: Vec<Step>,
    /// A preview and a question, in place of the plan and "Go ahead?".
    pub wording: Option<(String, &'static str)>,
    pub purpose: Purpose,
    /// It looks again as it goes, so it need not be planned again once the lease is held, unless another run came first.
    pub corrects_itself: bool,
    /// Even with nothing to do it waits for any run that has the lease, whose last requests may yet land.
    pub outwaits_others: bool,
}

impl<'a> Pass<'a> {
    /// One piece of work that reports for itself.
    pub fn of(step: Step, parts: Outline, work: impl Future<Output = Result<()>> + 'a) -> Self {
        Self { plan: Plan { actions: vec![nested(step, parts, work)] }, ..Self::default() }
    }

    pub(super) fn shown(parts: Outline) -> Self {
        Self::of(Step::ComputeNodes, parts, async { Ok(()) })
    }
}

/// How a pass went.
pub struct Report {
    /// In the order of its actions.
    pub outcomes: Vec<Outcome>,
    pub errors: Vec<Error>,
}

pub enum Next {
    Done,
    /// Look again after this pause.
    Again(Duration),
}

/// A goal is made from a first observation.
#[async_trait(?Send)]
pub trait Goal {
    /// From the last observation. Makes no request.
    fn pass(&mut self) -> Pass<'_>;

    async fn look_again(&mut self) -> Result<()>;

    fn judge(&mut self, report: Report) -> Result<Next> {
        Error::all(report.errors).map(|()| Next::Done)
    }

    /// Adds what it knows to the error that ends it.
    fn explain(&mut self, error: Error) -> Error {
        error
    }
}

/// A single pass, which is given up if another run comes first.
pub(super) struct Once<'a> {
    pub pass: Option<Pass<'a>>,
    pub overtaken: bool,
}

#[async_trait(?Send)]
impl Goal for Once<'_> {
    fn pass(&mut self) -> Pass<'_> {
        Pass { corrects_itself: true, ..self.pass.take().unwrap_or_default() }
    }

    async fn look_again(&mut self) -> Result<()> {
        self.overtaken = true;
        Ok(())
    }
}
