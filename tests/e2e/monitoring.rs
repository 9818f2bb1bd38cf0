//! The agent's metrics and health endpoints.

use anyhow::ensure;
use olmfleet_testbed::*;

fn scrape_until(address: &str, present: &[&str], absent: &str) -> Result<String> {
    until("the metrics are as expected", || {
        let (_, page) = http_get(address, "/metrics")?;
        for sample in present {
            ensure!(page.lines().any(|line| line.starts_with(sample)), "no {sample} in\n{page}");
        }
        ensure!(!page.contains(absent), "{absent} is in\n{page}");
        Ok(Some(page))
    })
}

#[test]
fn the_agent_exports_the_metrics_of_olm() -> Result {
    let (cluster, mut resolver) = (Cluster::start("metrics")?, Resolver::start("metrics", &[])?);
    let address = format!("127.0.0.1:{}", free_port()?);
    let _agent = cluster.agent("metrics", &resolver, &["--metrics-listen", &address])?;
    let s = Stage::on(&cluster, "m")?;
    s.install(&[s.bundle("1.0.0")])?;
    let installed = [
        "csv_count 1",
        "subscription_count 1",
        "install_plan_count 1",
        "catalog_source_count 1",
        "csv_upgrade_count 0",
        "installplan_warnings_total ",
        "olmfleet_agent_resolver_connected 1",
        r#"catalogsource_ready{name="catalog",namespace="m"} 1"#,
        r#"catalog_source_snapshots_total{name="catalog",namespace="m"} 1"#,
        r#"csv_succeeded{name="m.v1.0.0",namespace="m",version="1.0.0"} 1"#,
        r#"subscription_sync_total{approval="Automatic",channel="stable",installed="m.v1.0.0",name="m",package="m"} "#,
        r#"olm_resolution_duration_seconds{outcome="succeeded",quantile="0.99"} "#,
    ];
    scrape_until(&address, &installed, r#"_count{outcome="succeeded"} 0"#)?;

    s.offer(&[s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0").image("missing")])?;
    s.subscribe_to("missing", json!({}))?;
    let stuck = [
        "csv_upgrade_count 1",
        r#"catalog_source_snapshots_total{name="catalog",namespace="m"} 2"#,
        r#"csv_succeeded{name="m.v1.1.0",namespace="m",version="1.1.0"} 0"#,
        r#"csv_abnormal{name="m.v1.1.0",namespace="m",phase="Installing",reason="InstallWaiting",version="1.1.0"} 1"#,
    ];
    scrape_until(&address, &stuck, r#"_count{outcome="failed"} 0"#)?;

    resolver.process.kill();
    s.delete(CSV, "m.v1.1.0")?;
    scrape_until(&address, &["olmfleet_agent_resolver_connected 0"], r#"name="m.v1.1.0""#)?;
    assert_eq!(http_get(&address, "/readyz")?.0, 200);
    assert_eq!(http_get(&address, "/healthz")?.0, 200);
    assert_eq!(http_get(&address, "/other")?.0, 404);
    Ok(())
}
