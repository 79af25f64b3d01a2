//! A task's `git`: a checkout, spelt out in the workload model as an init container.

use serde::Deserialize;
use url::{Host, Url};

use super::{Error, table::Table};
use crate::model::{BackendKind, Container, Mount, MountSource, SecretSource, Value, Workload};

const IMAGE: &str = "alpine/git";
const NAME: &str = "git";
/// Where containers have the checkout.
const PATH: &str = "/workspace";
/// Where commands on a Nomad client have it, as a shell word.
const ON_HOST: &str = r#""$NOMAD_ALLOC_DIR/data/workspace""#;

/// Runs in the checkout's directory. All that the config says comes in variables, and so stays text.
/// Any user may write the files, since we do not know whom the task's image runs as. Nor need the
/// checkout's user own the directory, or a repository that the config names by its path.
const SCRIPT: &str = r#"
export GIT_TERMINAL_PROMPT=0
run() { git -c safe.directory='*' -c init.defaultBranch=main "$@"; }
login='!f() { printf "username=%s\npassword=%s\n" "$CHECKOUT_USERNAME" "$CHECKOUT_TOKEN"; }; f'
[ -z "$CHECKOUT_TOKEN" ] || set -- -c credential.helper= -c "credential.helper=$login"
case $CHECKOUT_URL in
/* | file://*) server="git -c 'safe.directory=*' upload-pack" ;;
*) server=git-upload-pack ;;
esac
run init --quiet
run "$@" fetch --quiet --depth=1 --upload-pack="$server" -- "$CHECKOUT_URL" "$CHECKOUT_REF"
run checkout --quiet --force --detach FETCH_HEAD
echo "checked out $(run rev-parse HEAD)"
"#;

#[derive(Deserialize)]
struct Keys {
    url: String,
    r#ref: Option<String>,
    username: Option<String>,
    token: Option<SecretSource>,
}

/// The container that runs git.
pub(super) struct Checkout(Container);

impl Checkout {
    pub fn read(mut table: Table) -> Result<Self, Error> {
        let (keys, container) = (table.fields::<Keys>(), table.fields::<Container>());
        // First, since a misspelt `url` is also a missing one.
        table.without(&["name", "command", "args"]).finish()?;
        let (Keys { url, r#ref, username, token }, mut container) = (keys?, container?);
        let (url, reference) = (url.trim(), r#ref.as_deref().unwrap_or("HEAD").trim());

        let address = Url::parse(url).ok();
        let web = address.as_ref().filter(|url| url.scheme().starts_with("http"));
        // A token often stands in for a web address's user. Over SSH, the user is no secret.
        let has_login = address.as_ref().is_some_and(|url| url.password().is_some())
            || web.is_some_and(|url| !url.username().is_empty());
        let is_private = web.is_some_and(|url| url.scheme() == "https" || is_loopback(url));
        let is_relative =
            !url.starts_with('/') && !url.split('/').next().is_some_and(|head| head.contains(':'));
        // To git, a leading dash makes an option, `::` names a program, and `:` or `+` makes a refspec.
        let is_url = !url.is_empty() && !url.starts_with('-') && !url.contains(char::is_control);
        let is_helper = url.split_once("::").is_some_and(|(before, _)| !before.contains(['/', '[']));
        let is_odd = |character: char| character.is_control() || " :~^?*[\\".contains(character);
        let is_ref =
            !reference.is_empty() && !reference.starts_with(['-', '+']) && !reference.contains(is_odd);
        let problems = [
            ("url", has_login, "the address holds a login, which a jobspec would show; use `token`"),
            ("url", !is_url || is_helper, "this is not the address of a repository"),
            ("url", is_relative, "a path is that of the place where the task runs, and begins with a slash"),
            ("ref", !is_ref, "this is not a branch, a tag or a commit"),
            ("token", token.is_some() && !is_private, "a token needs an https:// address"),
            ("username", username.is_some() && token.is_none(), "there is no `token`"),
            ("name", !container.name.is_empty(), "unknown key `name`"),
            ("command", !container.command.is_empty(), "the checkout has a command of its own"),
            ("args", !container.args.is_empty(), "the checkout has a command of its own"),
        ];
        if let Some((key, _, problem)) = problems.iter().find(|(_, applies, _)| *applies) {
            return Err(table.error(key, problem));
        }

        let username = username.as_deref().unwrap_or("x-access-token");
        let texts = [("CHECKOUT_URL", url), ("CHECKOUT_REF", reference), ("CHECKOUT_USERNAME", username)];
        container.env.extend(texts.map(|(name, text)| (name.into(), Value::Text(text.into()))));
        container.env.extend(token.map(|source| ("CHECKOUT_TOKEN".into(), Value::Secret(source))));
        Ok(Self(Container { name: NAME.into(), ..container }))
    }

    /// Puts the checkout before all else, and starts the task in it.
    pub fn expand(self, workload: &mut Workload, backend: BackendKind) -> Result<(), String> {
        let (Self(mut git), uses_images) = (self, workload.uses_images(backend));
        let main = &mut workload.main;
        let directory = main.working_dir.take().unwrap_or_default();
        if git.user.is_none() {
            (git.user, git.group) = (main.user.clone(), main.group.clone());
        }
        let enter = if uses_images {
            main.working_dir = Some(std::path::Path::new(PATH).join(directory).display().to_string());
            git.image.get_or_insert_with(|| IMAGE.into());
            format!("umask 0; cd {PATH}")
        } else if main.command.is_empty() {
            return Err("this runs on the host, and needs a `command`".into());
        } else {
            // The place is known only on the client.
            let script = format!(r#"cd {ON_HOST} && cd "$1" && shift && exec "$@""#);
            let directory = std::path::Path::new(".").join(directory).display().to_string();
            main.command
                .splice(..0, ["/bin/sh", "-c", &script, "enter-checkout", &directory].map(Into::into));
            format!("mkdir -p {ON_HOST}; cd {ON_HOST}")
        };
        git.command = ["/bin/sh", "-ec", &format!("{enter}{SCRIPT}")].map(Into::into).into();
        workload.init.insert(0, git);
        for container in workload.containers_mut().filter(|_| uses_images) {
            let source = MountSource::Shared(NAME.into());
            container.mounts.push(Mount { path: PATH.into(), source, sub_path: None, read_only: false });
        }
        Ok(())
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
