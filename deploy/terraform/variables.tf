# The module and its `render` part share this file.

variable "dispatchers" {
  description = "One service job for each pair of a namespace and a repository."
  type = list(object({
    # For the job and its runners.
    namespace = string

    # OWNER/NAME.
    repository = string

    # The config's text. The module sets `github.url` and `nomad.namespace` over it.
    config = optional(string, "[pools.default]\nlabels = [\"self-hosted\", \"linux\", \"nomad\"]\n")

    # What the policy must grant: the paths of the Nomad variables that the config names, such as "ci/*",
    # and the host volumes that its pools mount.
    readable_variables = optional(list(string), [])
    host_volumes       = optional(list(string), [])

    # As the variables of jobspecs/dispatcher.nomad.hcl.
    files        = optional(map(string), {})
    credentials  = optional(list(string), ["GITHUB_TOKEN"])
    env          = optional(map(string), {})
    copies       = optional(number, 1)
    status_page  = optional(bool, false)
    webhook_port = optional(number, 0)
  }))

  validation {
    condition     = alltrue([for each in var.dispatchers : can(regex("^[A-Za-z0-9-]{1,128}$", each.namespace))])
    error_message = "A namespace has only letters, digits and dashes."
  }

  validation {
    condition     = alltrue([for each in var.dispatchers : can(regex("^[\\w-]+/[\\w.-]+$", each.repository))])
    error_message = "A repository is written OWNER/NAME."
  }

  validation {
    condition     = length(var.dispatchers) == length(distinct([for each in var.dispatchers : [each.namespace, lower(each.repository)]]))
    error_message = "A pair of a namespace and a repository is listed twice."
  }

  validation {
    condition     = alltrue(flatten([for each in var.dispatchers : [for text in concat([each.config], values(each.files)) : text != ""]]))
    error_message = "A config or a file is empty. For the default pool, leave `config` out."
  }

  validation {
    condition     = alltrue(flatten([for each in var.dispatchers : [for name in concat(each.readable_variables, each.host_volumes) : can(regex("^[\\w~/*-]+$", name))]]))
    error_message = "A readable variable or a host volume has only letters, digits and the marks _ - ~ / *."
  }
}

variable "image" {
  description = "An image built from the Dockerfile."
  type        = string
}

variable "job_name" {
  description = "Each job and its policy are named <job_name>-<namespace>-<owner>-<name>-<hash>."
  type        = string
  default     = "gha-dispatcher"

  validation {
    # Every dispatcher of a namespace may write the variables of jobs that are named as runners and tasks are.
    condition     = can(regex("^[A-Za-z0-9-]{1,40}$", var.job_name)) && !can(regex("^ght?-", "${var.job_name}-"))
    error_message = "The job name has up to 40 letters, digits and dashes, and leaves the prefixes gh- and ght- to runners and tasks."
  }
}

variable "github_url" {
  description = "Where the repositories are."
  type        = string
  default     = "https://github.com"
}

variable "region" {
  description = "If empty, the provider's region."
  type        = string
  default     = ""
}

variable "datacenters" {
  description = "Where dispatchers run. A pool says where its runners do."
  type        = list(string)
  default     = ["*"]
}

variable "node_pool" {
  description = "Where dispatchers run. If empty, the namespace's default."
  type        = string
  default     = ""
}

variable "cpu" {
  description = "MHz to reserve for each dispatcher."
  type        = number
  default     = 100
}

variable "memory" {
  description = "MiB for each dispatcher."
  type        = number
  default     = 128
}

variable "host_network" {
  description = "Put dispatchers on the node's network in place of Docker's bridge."
  type        = bool
  default     = false
}
