//! A shim takes four calls in a row, so it is made while the bootstrap server's network is.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Spec;
use super::shim::{UserData, make};
use crate::base::error::Result;
use crate::base::events::Progress;
use crate::config::inventory::{IgnitionHost, Machine};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::{Draft, Planner};
use crate::openstack::{Context, Op, server, token};

/// A token may last only an hour, and the server needs most of that if it is slow to boot.
const FRESH_FOR: Duration = Duration::from_secs(2 * 60);

#[derive(Default)]
pub struct EarlyShim(Mutex<Option<(Instant, UserData)>>);

/// The key that `server` then needs. The user's own URL takes no token, and a root volume takes minutes.
pub fn plan_shim(hosted: &Spec, server: &server::Spec, planner: &mut Planner) -> Option<Key> {
    if matches!(hosted.host, IgnitionHost::Url(_)) || server.machine.pool.root_volume.is_some() {
        return None;
    }
    let (key, needs) = (Kind::Token.key(&server.key.name), [hosted.key.clone(), server.image()]);
    let (is_new, hosted, machine) = (planner.known(&hosted.key).is_none(), hosted.clone(), server.machine.clone());
    let op = Op::new(async move |context, progress| {
        // The server's request also waits for Nova's version, and reports it if that cannot be had.
        let (shim, _) = tokio::join!(
            Box::pin(make(context, &hosted, &machine, is_new, progress)),
            context.cloud.compute_supports(1)
        );
        *context.shim.0.lock().await = Some((Instant::now(), shim?));
        Ok(())
    });
    planner.add(Draft::create(server.step, &key, op).detail("lets it download its config").needs(needs));
    Some(key)
}

/// The one that was made early, if it is still fresh; otherwise a new one.
pub async fn shim(context: &Context, spec: &Spec, machine: &Machine, progress: &Progress) -> Result<UserData> {
    let early = context.shim.0.lock().await.take();
    match early {
        Some((made, shim)) if made.elapsed() < FRESH_FOR => return Ok(shim),
        Some(_) => token::revoke(context, None, &[]).await?,
        None => {}
    }
    make(context, spec, machine, false, progress).await
}
