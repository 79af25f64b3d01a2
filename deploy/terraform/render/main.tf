# Works out each job's name, variables and policy. It needs no provider.

terraform {
  required_version = ">= 1.3"
}

locals {
  jobspecs = "${path.module}/../../../jobspecs"
  policy   = file("${local.jobspecs}/dispatcher.policy.hcl")

  # The policy's two sample rules. Each is repeated for the names that a dispatcher lists.
  variable_rule = regex("path \"ci/\\*\" \\{[^}]*\\}", local.policy)
  volume_rule   = regex("host_volume \"cache\" \\{[^}]*\\}", local.policy)

  dispatchers = { for each in var.dispatchers : "${each.namespace}/${lower(each.repository)}" => each }

  # A policy's name takes only letters, digits and dashes, so the hash is what tells a.b from a-b.
  names = { for key, each in local.dispatchers :
    key => "${var.job_name}-${substr(replace(key, "/[^A-Za-z0-9]/", "-"), 0, 50)}-${substr(sha256(key), 0, 8)}"
  }

  job_variables = { for key, each in local.dispatchers : key => {
    name         = local.names[key]
    namespace    = each.namespace
    image        = var.image
    region       = var.region
    datacenters  = var.datacenters
    node_pool    = var.node_pool
    cpu          = var.cpu
    memory       = var.memory
    host_network = var.host_network
    config       = each.config
    files        = each.files
    credentials  = each.credentials
    copies       = each.copies
    status_page  = each.status_page
    webhook_port = each.webhook_port
    env = merge(each.env, {
      GHA_DISPATCHER__GITHUB__URL = "${trimsuffix(var.github_url, "/")}/${each.repository}"
      # Quoted, or a namespace such as 2024 would be read as a number.
      GHA_DISPATCHER__NOMAD__NAMESPACE = jsonencode(each.namespace)
    })
  } }
}

output "jobspec" {
  value = file("${local.jobspecs}/dispatcher.nomad.hcl")
}

output "dispatchers" {
  description = "By NAMESPACE/OWNER/NAME. `variables` has the text for each `-var` of `nomad job run`."
  value = { for key, each in local.dispatchers : key => {
    name      = local.names[key]
    namespace = each.namespace

    # Nomad takes a string as it is, and reads a list or a map as HCL, where $ and % can open a template.
    variables = { for name, value in local.job_variables[key] :
      name => try(tostring(value), replace(replace(jsonencode(value), "$", "\\u0024"), "%", "\\u0025"))
    }

    policy = replace(
      replace(
        replace(local.policy, "namespace \"ci\"", "namespace \"${each.namespace}\""),
        local.variable_rule,
        join("\n    ", [for path in each.readable_variables : replace(local.variable_rule, "ci/*", path)]),
      ),
      local.volume_rule,
      join("\n", [for volume in each.host_volumes : replace(local.volume_rule, "cache", volume)]),
    )
  } }
}
