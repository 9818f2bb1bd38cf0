//! The testbed itself, where other tests would pass wrongly if it were at fault.

use olmfleet_e2e::*;

#[test]
fn only_an_image_that_crashes_stays_unready() -> Result {
    let cluster = Cluster::start("kubelet")?;
    let s = Stage::on(&cluster, "kubelet")?;
    for (name, available) in [("crash", 0), ("fine", 1)] {
        s.apply(Bundle::new(name, "1.0.0").image(name).deployment())?;
        let seen =
            s.wait(DEPLOYMENT, name, "is seen", |d| d["status"]["observedGeneration"] == 1)?;
        assert_eq!(seen["status"]["availableReplicas"].as_u64().unwrap_or(0), available);
        assert_eq!(condition(&seen, "Available").is_some(), available > 0);
    }
    Ok(())
}
