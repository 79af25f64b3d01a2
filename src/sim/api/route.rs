//! The endpoints.

/// An endpoint, whatever the scope that it is called at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Route {
    RateLimit,
    GetRepository,
    ListRepositories,
    ListInstallationRepositories,
    ListRuns,
    GetRun,
    ListJobs,
    GetJob,
    ListRunners,
    GetRunner,
    DeleteRunner,
    GenerateJitConfig,
    ListRunnerGroups,
    CreateRegistrationToken,
    // With an App's JWT.
    GetInstallation,
    ListInstallations,
    CreateInstallationToken,
    // The scale set service.
    ConnectToService,
    FindGroup,
    ListScaleSets,
    GetScaleSet,
    CreateScaleSet,
    UpdateScaleSet,
    DeleteScaleSet,
    OpenSession,
    RefreshSession,
    CloseSession,
    GetMessage,
    DeleteMessage,
    AcquireJobs,
    ListAcquirableJobs,
    GenerateScaleSetJitConfig,
    ListAgents,
    GetAgent,
    RemoveAgent,
    Unknown,
}

impl Route {
    /// `path` is what follows the scope.
    pub(super) fn of_rest(method: &str, path: &[&str]) -> Self {
        match (method, path) {
            ("GET", ["rate_limit"]) => Self::RateLimit,
            ("GET", []) => Self::GetRepository,
            ("GET", ["repos"]) => Self::ListRepositories,
            ("GET", ["installation", "repositories"]) => Self::ListInstallationRepositories,
            ("GET", ["actions", "runs"] | ["actions", "workflows", _, "runs"]) => Self::ListRuns,
            ("GET", ["actions", "runs", _]) => Self::GetRun,
            ("GET", ["actions", "runs", _, "jobs"]) => Self::ListJobs,
            ("GET", ["actions", "runs", _, "attempts", _, "jobs"]) => Self::ListJobs,
            ("GET", ["actions", "jobs", _]) => Self::GetJob,
            ("GET", ["actions", "runners"]) => Self::ListRunners,
            ("GET", ["actions", "runners", _]) => Self::GetRunner,
            ("DELETE", ["actions", "runners", _]) => Self::DeleteRunner,
            ("POST", ["actions", "runners", "generate-jitconfig"]) => Self::GenerateJitConfig,
            ("GET", ["actions", "runner-groups"]) => Self::ListRunnerGroups,
            ("POST", ["actions", "runners", "registration-token"]) => Self::CreateRegistrationToken,
            ("GET", ["installation"]) => Self::GetInstallation,
            ("GET", ["app", "installations"]) => Self::ListInstallations,
            ("POST", ["app", "installations", _, "access_tokens"]) => Self::CreateInstallationToken,
            ("POST", ["actions", "runner-registration"]) => Self::ConnectToService,
            _ => Self::Unknown,
        }
    }

    /// `path` is what follows the service's address.
    pub(super) fn of_service(method: &str, path: &[&str]) -> Self {
        match (method, path) {
            ("GET", ["_apis", "runtime", "runnergroups", ""]) => Self::FindGroup,
            (_, ["_apis", "runtime", "runnerscalesets", path @ ..]) => Self::of_scale_set(method, path),
            ("GET", ["_apis", "distributedtask", "pools", "0", "agents"]) => Self::ListAgents,
            ("GET", ["_apis", "distributedtask", "pools", "0", "agents", _]) => Self::GetAgent,
            ("DELETE", ["_apis", "distributedtask", "pools", "0", "agents", _]) => Self::RemoveAgent,
            ("GET", ["message"]) => Self::GetMessage,
            ("DELETE", ["message", _]) => Self::DeleteMessage,
            _ => Self::Unknown,
        }
    }

    fn of_scale_set(method: &str, path: &[&str]) -> Self {
        match (method, path) {
            ("GET", []) => Self::ListScaleSets,
            ("POST", []) => Self::CreateScaleSet,
            ("GET", [_]) => Self::GetScaleSet,
            ("PATCH", [_]) => Self::UpdateScaleSet,
            ("DELETE", [_]) => Self::DeleteScaleSet,
            ("POST", [_, "sessions"]) => Self::OpenSession,
            ("PATCH", [_, "sessions", _]) => Self::RefreshSession,
            ("DELETE", [_, "sessions", _]) => Self::CloseSession,
            ("POST", [_, "acquirejobs"]) => Self::AcquireJobs,
            ("GET", [_, "acquirablejobs"]) => Self::ListAcquirableJobs,
            ("POST", [_, "generatejitconfig"]) => Self::GenerateScaleSetJitConfig,
            _ => Self::Unknown,
        }
    }
}
