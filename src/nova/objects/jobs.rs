//! The Jobs that prepare and migrate the databases. Each may run any number of times.

use serde_json::json;

use super::pod::shell;
use super::{NAME, Renderer, Stage, merge};
use crate::base::error::Result;
use crate::nova::conf;
use crate::nova::ini::Ini;
use crate::nova::schema::NEWER_SCHEMA;
use crate::nova::settings::ControlPlane;

const PRELUDE: &str = include_str!("../scripts/prelude.sh");
const JOBS: [(Stage, &str, &str); 5] = [
    (Stage::Schema, "nova-schema", include_str!("../scripts/schema.sh")),
    (Stage::Cells, "nova-cell-mapping", include_str!("../scripts/cell-mapping.sh")),
    (Stage::UpgradeCheck, "nova-upgrade-check", include_str!("../scripts/upgrade-check.sh")),
    (Stage::Discovery, "nova-host-discovery", include_str!("../scripts/host-discovery.sh")),
    (Stage::DataMigrations, "nova-data-migrations", include_str!("../scripts/data-migrations.sh")),
];

pub fn render(out: &mut Renderer, plane: &ControlPlane) -> Result<()> {
    let ini =
        conf::control(out.settings, out.inputs, plane, "nova-manage", &plane.cell0_database, &plane.transport_url);
    let mut files = out.nova_files(&ini.overlaid(&plane.conductor.config))?;
    let cell0 = ("cell0", &plane.cell0_database, &plane.transport_url);
    let cells = plane.cells.iter().map(|cell| (cell.name.as_str(), &cell.database, &cell.transport_url));
    for (name, database, bus) in cells.chain([cell0]) {
        let mut ini = Ini::default();
        ini.set_secret("database", "connection", database.clone());
        ini.set_secret("DEFAULT", "transport_url", bus.clone());
        files.secret.insert(format!("{name}.cell"), ini.files(|source| out.inputs.reveal(source))?.1);
    }
    let config = out.add_files(Stage::Schema, "nova-manage", &json!({NAME: "nova-manage"}), &files);
    let cells: Vec<&str> = plane.cells.iter().map(|cell| cell.name.as_str()).collect();
    for (stage, name, script) in JOBS {
        let container = json!({
            "image": plane.conductor.image,
            "command": shell(&format!("{PRELUDE}{script}"), &cells),
            "resources": plane.conductor.resources,
        });
        let mut template = out.unprivileged("nova-manage", name, &config, container);
        merge(&mut template, json!({"spec": {"restartPolicy": "Never"}}));
        if stage == Stage::DataMigrations {
            merge(&mut template, super::control_plane::host_images(out));
        }
        let hopeless = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [NEWER_SCHEMA]}});
        let spec = json!({"backoffLimit": 2, "podFailurePolicy": {"rules": [hopeless]}, "template": template});
        out.add(stage, "batch/v1", "Job", name, json!({"spec": spec}));
    }
    Ok(())
}
