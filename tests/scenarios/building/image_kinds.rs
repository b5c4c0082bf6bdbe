//! Images as releases ship them and clouds keep them, and whether a server boots from the right one.

use std::fs;

use axum::response::Redirect;
use axum::routing::get;

use super::image::{NAME, disk, own_images, qcow2, sha256, small_disk, source, the_image};
use crate::support::api::Api;
use crate::support::listener::Port;
use crate::support::pki::PKI;
use crate::support::prelude::*;

scenarios! {
    both: [images_that_a_listing_leaves_out_can_be_used],
    fake: [
        no_server_boots_from_an_image_with_another_checksum, a_changed_file_is_noticed_with_nothing_to_boot,
        an_upgrade_compares_before_a_worker_goes, an_image_is_unpacked_from_xz, an_image_by_http_needs_its_checksum,
        an_image_past_a_limit_is_refused, an_image_is_measured_before_its_upload, a_cloud_may_convert_or_hash_differently,
    ],
}

const UP: &str = "up --until compute-nodes";
/// `disk(7)`, in two streams.
const XZ: &[u8] = include_bytes!("../../inputs/disk.raw.xz");

/// An image that `upi` did not upload. Returns its ID.
fn upload(api: &Api, mut fields: Value, content: Vec<u8>) -> String {
    (fields["disk_format"], fields["container_format"]) = (json!("raw"), json!("bare"));
    let id = api.call(Image, "POST", "/v2/images", fields)["id"].text().to_owned();
    let binary = [("content-type", "application/octet-stream")];
    assert!(api.send(Image, "PUT", &format!("/v2/images/{id}/file"), &binary, content).is_ok());
    id
}

fn no_server_boots_from_an_image_with_another_checksum(tier: Tier) {
    for is_the_users in [false, true] {
        let env = Env::of(tier, "4.14", 0);
        if is_the_users {
            upload(env.api(), json!({"name": NAME}), small_disk(1));
        }
        env.write("rhcos", small_disk(1));
        source(&env, json!({"file": "rhcos"}));
        env.upi(UP).ok();
        env.write("rhcos", small_disk(2));
        env.set(json!({"os_compute_nodes_number": 1}));
        for command in [UP, "up compute-nodes"] {
            env.upi(command).exits(2).blames("has another checksum").writes_nothing();
        }
        // What upi uploaded from a file outlasts that file.
        fs::remove_file(env.dir.join("rhcos")).unwrap();
        env.upi("plan --until compute-nodes").exits(if is_the_users { 2 } else { 0 });
        env.write("rhcos", small_disk(1));
        env.upi(UP).ok();
    }
}

fn a_changed_file_is_noticed_with_nothing_to_boot(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.write("next", small_disk(2));
    env.write("rhcos", small_disk(1));
    source(&env, json!({"file": "rhcos"}));
    env.upi(UP).ok();
    source(&env, json!({"file": "next"}));
    env.upi(UP).exits(2).blames("has another checksum").says("a name of its own").writes_nothing();
    source(&env, json!({"file": "rhcos"}));
    fs::rename(env.dir.join("next"), env.dir.join("rhcos")).unwrap();
    env.upi(UP).exits(2).blames("has another checksum").writes_nothing();
}

fn an_upgrade_compares_before_a_worker_goes(tier: Tier) {
    let env = Env::of(tier, "4.14", 2);
    env.guests();
    env.upi("up").ok();
    env.write("rhcos", small_disk(1));
    env.set(json!({"os_image_rhcos": "rhcos-next", "os_image_source": {"file": "rhcos"}}));
    env.upi("upgrade --yes --no-surge --max-unavailable 1").exits(2).blames("has another checksum").writes_nothing();
}

fn an_image_is_unpacked_from_xz(tier: Tier) {
    let env = Env::new(tier);
    env.write("fcos.raw.xz", &XZ[..XZ.len() - 8]);
    source(&env, json!({"file": "fcos.raw.xz"}));
    env.upi("up image").exits(1).blames("cannot read the image");
    assert_eq!(own_images(&env), [] as [Value; 0]);

    let (port, socket) = Port::open();
    port.serve(socket, None, axum::Router::new().route("/fcos.xz", get(XZ)));
    let location = format!("http://{}/fcos.xz", port.address);
    let entry = json!({"disk": {"location": location, "sha256": sha256(XZ), "uncompressed-sha256": sha256(&disk(7))}});
    let formats = json!({"ova": {}, "qcow2.xz": entry});
    env.write(
        "stream.json",
        json!({"architectures": {"x86_64": {"artifacts": {"openstack": {"formats": formats}}}}}).to_string(),
    );
    source(&env, json!({"stream": "stream.json"}));
    env.upi("up image").ok();
    the_image(&env, &disk(7));
}

fn an_image_by_http_needs_its_checksum(tier: Tier) {
    let (env, (plain, plain_socket), (secure, secure_socket)) = (Env::new(tier), Port::open(), Port::open());
    let (http, https) = (format!("http://{}", plain.address), format!("https://{}", secure.address));
    let mirror = axum::Router::new()
        .route("/disk", get(small_disk(1)))
        .route("/to-http", get(Redirect::temporary(&format!("{http}/disk"))))
        .route("/there-and-back", get(Redirect::temporary(&format!("{http}/to-https"))))
        .route("/to-https", get(Redirect::temporary(&format!("{https}/disk"))));
    plain.serve(plain_socket, None, mirror.clone());
    secure.serve(secure_socket, Some(PKI.cloud.acceptor()), mirror);
    for url in [format!("{http}/disk"), format!("{https}/to-http"), format!("{https}/there-and-back")] {
        source(&env, json!({"url": url}));
        env.upi("up image").exits(2).blames("needs its sha256").writes_nothing();
        source(&env, json!({"url": url, "sha256": sha256(&small_disk(1))}));
        env.upi("up image").ok();
        env.upi("down image").ok();
    }
    source(&env, json!({"url": format!("{https}/to-https")}));
    env.upi("up image").ok();
    the_image(&env, &small_disk(1));
}

fn an_image_past_a_limit_is_refused(tier: Tier) {
    let env = Env::new(tier);
    source(&env, json!({"file": "rhcos", "disk_format": "raw"}));
    fs::File::create(env.dir.join("rhcos")).unwrap().set_len((64 << 30) + 1).unwrap();
    env.start(&mut env.capped("plan image")).wait().exits(2).blames("larger than the limit of 64 GiB");

    // The first block's header, made to ask for a dictionary of 2 GiB.
    let (mut greedy, mut sum) = (XZ.to_vec(), flate2::Crc::new());
    greedy[16] = 38;
    sum.update(&greedy[12..20]);
    greedy[20..24].copy_from_slice(&sum.sum().to_le_bytes());
    env.write("rhcos", greedy);
    env.start(&mut env.capped("plan image")).wait().exits(2).blames("more memory than the limit of 128 MiB");
}

fn an_image_is_measured_before_its_upload(tier: Tier) {
    let env = Env::new(tier);
    env.write("rhcos", qcow2(1, 120));
    source(&env, json!({"file": "rhcos", "properties": {"min_ram": 10_000}}));
    env.upi("up").exits(2).blames("needs 120 GiB of disk").says("needs 10000 MiB of memory").writes_nothing();
    source(&env, json!({"file": "rhcos", "disk_format": "raw"}));
    env.upi("up image").exits(2).blames("disk_format is raw, but").writes_nothing();
    source(&env, json!({"file": "rhcos", "properties": {"os_hidden": true}}));
    env.upi("up image").exits(2).blames("os_hidden").writes_nothing();
}

fn a_cloud_may_convert_or_hash_differently(tier: Tier) {
    let (converting, old) = (Env::new(tier), Env::new(tier));
    converting.fake().convert_images_to_raw();
    old.fake().hash_images_with_md5_only();
    for (env, content, obstacle) in
        [(converting, qcow2(1, 16), "does not hold it as qcow2"), (old, small_disk(1), "no SHA-256 or SHA-512")]
    {
        env.write("rhcos", &content);
        source(&env, json!({"file": "rhcos"}));
        assert_eq!(env.upi("up image").ok().writes(), 3);
        env.upi("down image").ok();
        // An equal size proves nothing.
        upload(env.api(), json!({"name": NAME}), vec![9; content.len()]);
        env.upi("up image").exits(2).blames("cannot be compared").says(obstacle).writes_nothing();
    }
}

fn images_that_a_listing_leaves_out_can_be_used(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    let [hidden, offered] = ["hidden", "offered"].map(|name| env.name(name));
    let ids = [
        upload(env.admin(), json!({"name": hidden, "visibility": "public", "os_hidden": true}), small_disk(1)),
        upload(env.admin(), json!({"name": offered, "visibility": "community"}), small_disk(1)),
    ];
    env.upi(&format!("check -e os_image_rhcos={offered}")).exits(2).blames("only other projects offer").says(&ids[1]);
    for (number, image) in [&hidden, &ids[1]].into_iter().enumerate() {
        env.upi(&format!("check -e os_image_rhcos={image}")).ok();
        env.upi(&format!("init --image {image} --external-network external --inventory {number}.yaml")).ok();
    }
    ids.iter().for_each(|id| env.admin().delete(Image, &format!("/v2/images/{id}")));
}
