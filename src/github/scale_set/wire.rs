//! What we read of the service's replies. It has no specification, and GitHub's own client ignores
//! the case of keys and takes null for absent, so a reply is first brought into one spelling.

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::model::{Labels, Presence, RegistrationId};

/// The error says only where: serde's own message quotes the value, which may be a credential.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let value = serde_json::from_slice(body).map_err(|_| "the reply is not JSON")?;
    serde_path_to_error::deserialize(in_one_spelling(value))
        .map_err(|error| format!("the reply is malformed at `{}`", error.path()))
}

fn in_one_spelling(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key.to_lowercase(), in_one_spelling(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(in_one_spelling).collect(),
        other => other,
    }
}

#[derive(Deserialize)]
pub struct List<T> {
    #[serde(default = "Vec::new")]
    pub value: Vec<T>,
}

#[derive(Deserialize)]
pub struct Grant {
    pub token: String,
    pub url: Option<url::Url>,
}

#[derive(Deserialize)]
pub struct Claims {
    pub exp: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Exception {
    #[serde(rename = "typename")]
    pub class: String,
    pub message: String,
}

#[derive(Deserialize)]
pub struct Group {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct Set {
    pub id: u64,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    labels: Vec<Named>,
    pub statistics: Option<Totals>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Set {
    pub fn labels(&self) -> Labels {
        self.labels.iter().map(|label| &label.name).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// Offered, and not yet acquired.
    #[serde(rename = "totalavailablejobs")]
    pub available: i64,
    /// Waiting for a runner, or running.
    #[serde(rename = "totalassignedjobs")]
    pub assigned: i64,
    #[serde(rename = "totalrunningjobs")]
    pub running: i64,
    #[serde(rename = "totalidlerunners")]
    pub idle_runners: i64,
}

#[derive(Deserialize)]
pub struct Session {
    #[serde(rename = "sessionid")]
    pub id: String,
    #[serde(default, rename = "messagequeueurl")]
    pub queue: String,
    #[serde(default, rename = "messagequeueaccesstoken")]
    pub token: String,
    pub statistics: Option<Totals>,
}

#[derive(Deserialize)]
pub struct Message {
    #[serde(rename = "messageid")]
    pub id: u64,
    pub statistics: Option<Totals>,
    /// A JSON array, as text.
    #[serde(default)]
    body: String,
}

impl Message {
    /// An odd item is passed over. The totals make up for it.
    pub fn items(&self) -> Vec<Item> {
        let items: Vec<Value> = parse(self.body.as_bytes()).unwrap_or_default();
        items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect()
    }
}

/// One thing that has happened to a job.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Item {
    #[serde(rename = "messagetype")]
    pub event: Event,
    /// github.com gives this, and 0 for the next. Enterprise Server may give only the next.
    #[serde(rename = "jobid")]
    pub job: String,
    #[serde(rename = "runnerrequestid")]
    pub request: u64,
    #[serde(rename = "workflowrunid")]
    pub run: u64,
    #[serde(rename = "ownername")]
    pub owner: String,
    #[serde(rename = "repositoryname")]
    pub repository: String,
    #[serde(rename = "jobdisplayname")]
    pub name: String,
    #[serde(rename = "requestlabels")]
    pub labels: Labels,
    #[serde(rename = "scalesetassigntime")]
    pub assigned: String,
    #[serde(rename = "runnerid")]
    pub registration: u64,
    #[serde(rename = "runnername")]
    pub runner: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Event {
    JobAvailable,
    JobAssigned,
    JobStarted,
    JobCompleted,
    #[default]
    #[serde(other)]
    Other,
}

impl Item {
    pub fn key(&self) -> Option<String> {
        match (self.job.as_str(), self.request) {
            ("", 0) => None,
            ("", request) => Some(request.to_string()),
            (job, _) => Some(job.into()),
        }
    }

    /// A time that is not set comes as the year 1.
    pub fn assigned_at(&self) -> Option<Timestamp> {
        self.assigned.parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH)
    }
}

#[derive(Deserialize)]
pub struct Runner {
    pub id: RegistrationId,
    #[serde(default)]
    pub name: String,
    #[serde(rename = "runnerscalesetid")]
    pub set: Option<u64>,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    busy: Value,
}

impl Runner {
    /// A status that comes as a number is 1 for offline and 2 for online.
    pub fn presence(&self) -> Presence {
        if self.busy == true {
            Presence::Busy
        } else if self.status == 2 || self.status.as_str().is_some_and(|is| is.eq_ignore_ascii_case("online"))
        {
            Presence::Idle
        } else {
            Presence::Offline
        }
    }
}

#[derive(Deserialize)]
pub struct JitConfig {
    pub runner: Runner,
    #[serde(rename = "encodedjitconfig")]
    pub encoded: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_message_is_read_in_any_spelling_and_odd_items_are_passed_over() {
        let items = json!([
            { "MessageType": "JobAssigned", "JobID": "a", "runnerName": null, "scaleSetAssignTime": "0001-01-01T00:00:00Z" },
            { "messageType": "JobStarted", "runnerId": "seven" },
            { "messageType": "JobPaused", "runnerRequestId": 9 },
        ]);
        let body =
            json!({ "MessageId": 1, "body": items.to_string(), "statistics": { "TotalAssignedJobs": 3 } });
        let message: Message = parse(format!("\u{feff}{body}").as_bytes()).unwrap();
        assert_eq!(message.statistics, Some(Totals { assigned: 3, ..Totals::default() }));
        let read: Vec<_> =
            message.items().iter().map(|item| (item.event, item.key(), item.assigned_at())).collect();
        assert_eq!(
            read,
            [(Event::JobAssigned, Some("a".into()), None), (Event::Other, Some("9".into()), None)]
        );
    }

    #[test]
    fn a_malformed_reply_is_not_quoted() {
        let error = parse::<JitConfig>(br#"{"runner": "hunter2"}"#).err().unwrap();
        assert_eq!(error, "the reply is malformed at `runner`");
    }
}
