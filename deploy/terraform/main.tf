# A Nomad service job and its ACL policy for each dispatcher. docs/deploy.md explains it.

terraform {
  required_version = ">= 1.3"

  required_providers {
    nomad = {
      source  = "hashicorp/nomad"
      version = "~> 2.0"
    }
  }
}

module "render" {
  source = "./render"

  dispatchers  = var.dispatchers
  image        = var.image
  job_name     = var.job_name
  github_url   = var.github_url
  region       = var.region
  datacenters  = var.datacenters
  node_pool    = var.node_pool
  cpu          = var.cpu
  memory       = var.memory
  host_network = var.host_network
}

resource "nomad_acl_policy" "dispatcher" {
  for_each = module.render.dispatchers

  name        = each.value.name
  description = "Lets the dispatcher of ${each.key} start runners"
  rules_hcl   = each.value.policy

  job_acl {
    namespace = each.value.namespace
    job_id    = each.value.name
  }
}

resource "nomad_job" "dispatcher" {
  for_each   = module.render.dispatchers
  depends_on = [nomad_acl_policy.dispatcher]

  jobspec = module.render.jobspec

  hcl2 {
    vars = each.value.variables
  }
}

output "dispatchers" {
  description = "By NAMESPACE/OWNER/NAME: the job, and the Nomad variable where it waits for its credentials."
  value = { for key, each in module.render.dispatchers : key => {
    namespace   = each.namespace
    job         = each.name
    credentials = "nomad/jobs/${each.name}"
  } }
}
