//! The testbed itself, where other tests would pass wrongly if it were at fault.

use olmfleet_testbed::*;

#[test]
fn the_real_controllers_follow_the_simulated_pods() -> Result {
    let s = Stage::new("kubelet")?;
    for (name, is_available) in [("crash", false), ("fine", true)] {
        s.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}))?;
        s.apply(Bundle::new(name, "1.0.0").image(name).deployment())?;
        let pod = until("its pod has a status", || {
            let pod = s.list(POD, &format!("app={name}"))?.pop();
            Ok(pod.filter(|pod| pod["status"]["conditions"].is_array()))
        })?;
        assert_eq!(condition(&pod, "Ready").is_some(), is_available);
        s.wait(DEPLOYMENT, name, "counts its pod", |live| {
            live["status"]["replicas"] == 1
                && condition(live, "Available").is_some() == is_available
        })?;
    }
    Ok(())
}
