//! The status page, in a real browser.

use gha_dispatcher::sim::Job;
use serde_json::json;

use super::{HOSTILE, browser::Browser, on_host};

fn section(title: &str) -> String {
    format!("section[data-key='{title}']")
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn it_follows_the_daemon_and_shows_hostile_names_as_text() {
    let mut trial = on_host().await.pool("labels = ['ci']").start();
    let url = trial.url("listen").await;
    let mut browser = Browser::open(&url).await;
    browser.shows(".verdict", "All quiet").await;

    trial.queue(Job::new(HOSTILE, ["ci"]).endless());
    trial.queue(Job::new(HOSTILE, ["ci", "<b>bold</b>"]));
    for title in ["Queue", "Recent jobs", "Runners"] {
        browser.shows(&section(title), HOSTILE).await;
    }
    browser.shows(&section("Queue"), "does not offer <b>bold</b>").await;
    browser.shows("title", "1 problem").await;
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main :is(img, script, h3 code b)').length").await,
        0
    );
    let link = browser.evaluate("document.querySelector('.timeline a').href").await;
    assert!(link.as_str().unwrap().starts_with(&trial.github.origin()), "{link}");

    for event in &browser.events {
        let request = event["params"]["request"]["url"].as_str();
        assert!(request.is_none_or(|asked| asked.starts_with(&url)), "{event}");
        // A 503 while the daemon starts is logged too, with the source `network`.
        let is_complaint =
            event["method"] == "Log.entryAdded" && event["params"]["entry"]["source"] != "network";
        assert!(!is_complaint && event["method"] != "Runtime.exceptionThrown", "{event}");
    }
    let mistake = "try { document.body.innerHTML = '<p>'; 'allowed' } catch { 'refused' }";
    assert_eq!(browser.evaluate(mistake).await, "refused");

    trial.dispatcher().kill();
    browser.shows("#notice", "the dispatcher does not answer").await;
    browser.shows(&section("Queue"), HOSTILE).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn it_works_by_keyboard_on_a_phone_and_in_the_dark() {
    let mut trial = on_host().await.script("exit 1").start();
    trial.queue(trial.job(&"long".repeat(60)));
    trial.queue(Job::new("zebra", ["windows"]));
    let mut browser = Browser::open(&trial.url("listen").await).await;
    browser.shows(&section("Failed runners"), "ended without a job").await;

    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
    browser.call("Emulation.setDeviceMetricsOverride", phone).await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, 360);
    for (scheme, colour) in [("dark", "rgb(14, 17, 23)"), ("light", "rgb(245, 246, 248)")] {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.call("Emulation.setEmulatedMedia", features).await;
        assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor").await, colour);
    }

    for key in ["/", "z", "e", "b", "Tab", "Tab"] {
        browser.press(key).await;
    }
    browser.shows(&section("Queue"), "1 of 2").await;
    browser.shows(":focus", "zebra").await;
    // An update leaves the focus where it is.
    trial.queue(Job::new("zebu", ["windows"]));
    browser.shows(&section("Queue"), "zebu").await;
    browser.shows(":focus", "zebra").await;
    browser.press("p").await;
    browser.shows("#pause", "Paused").await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_wrong_webhook_secret_is_a_note_that_leaves_the_verdict_alone() {
    let mut trial = on_host().await.start_with_a_wrong_webhook_secret().await;
    let mut browser = Browser::open(&trial.url("listen").await).await;
    browser.shows(&section("Notes"), "refused a delivery for its signature").await;
    browser.shows(".verdict", "All quiet").await;
}
