# The dispatcher as a Nomad service job. docs/deploy.md explains it, and dispatcher.policy.hcl is
# the policy to bind to it.

variable "image" {
  description = "An image built from the Dockerfile."
  type        = string
}

variable "name" {
  description = "The job's ID. Its credentials are in the Nomad variable nomad/jobs/<name>."
  type        = string
  default     = "gha-dispatcher"
}

variable "namespace" {
  description = "The job's namespace, and its runners' unless the config names another."
  type        = string
  default     = "ci"
}

variable "region" {
  description = "If empty, the region of the agent that is asked."
  type        = string
  default     = ""
}

variable "datacenters" {
  type    = list(string)
  default = ["*"]
}

variable "node_pool" {
  description = "If empty, the namespace's default."
  type        = string
  default     = ""
}

variable "cpu" {
  description = "MHz to reserve. The dispatcher can use more in a burst."
  type        = number
  default     = 100
}

variable "memory" {
  description = "MiB, which is also a limit."
  type        = number
  default     = 128
}

# A config that is given here is part of the job, so a change of it is an upgrade and not a reload.
# Either way it arrives as written, with any template syntax of its own.
variable "config" {
  description = "The config's text. If empty, the item `config` of the Nomad variable nomad/jobs/<name>/dispatcher."
  type        = string
  default     = ""
}

variable "files" {
  description = "Files beside the config, by name. An empty one is the item of that name in the config's variable."
  type        = map(string)
  default     = {}
}

variable "credentials" {
  description = "Items of nomad/jobs/<name>. Each becomes the file /secrets/<item>."
  type        = list(string)
  default     = ["GITHUB_TOKEN"]
}

variable "env" {
  description = "Further environment variables, such as HTTPS_PROXY or overrides of the config."
  type        = map(string)
  default     = {}
}

variable "copies" {
  description = "With more than one, they elect a leader and the rest stand by."
  type        = number
  default     = 1
}

variable "host_network" {
  description = "Use the node's network in place of Docker's bridge."
  type        = bool
  default     = false
}

variable "status_page" {
  description = "Expose the status page, which has no login, on a dynamic port."
  type        = bool
  default     = false
}

variable "webhook_port" {
  description = "The node's port for webhooks, or 0 for none."
  type        = number
  default     = 0
}

locals {
  config_file = "gha-dispatcher.toml"
  files       = merge(var.files, { (local.config_file) = var.config })

  # Each port's label, and the key of the config that opens it.
  listeners = merge(
    { health = "HEALTH_LISTEN" },
    var.status_page ? { status = "LISTEN" } : {},
    var.webhook_port != 0 ? { webhook = "GITHUB__WEBHOOK__LISTEN" } : {},
  )

  overrides = merge(
    { for port, key in local.listeners : key => var.host_network ? "$${NOMAD_ADDR_${port}}" : "0.0.0.0:$${NOMAD_PORT_${port}}" },
    contains(var.credentials, "GITHUB_TOKEN") ? { GITHUB__TOKEN = "{ file = '/secrets/GITHUB_TOKEN' }" } : {},
    var.copies > 1 ? { STANDBY__LOCK = "nomad" } : {},
  )

  # A template for one item of a variable, by path and key. The task waits for a missing variable.
  item = "{{ with nomadVar %q }}{{ (index . %q).Value }}{{ end }}"
}

job "gha-dispatcher" {
  id          = var.name
  name        = var.name
  type        = "service"
  namespace   = var.namespace
  region      = var.region != "" ? var.region : null
  datacenters = var.datacenters
  node_pool   = var.node_pool != "" ? var.node_pool : null

  # Above its runners, so that a full cluster finds room for the dispatcher first.
  priority = 70

  update {
    max_parallel     = 1
    min_healthy_time = "3s"
    auto_revert      = true

    # Revert at the first failure, since a lone copy has already been stopped.
    progress_deadline = "0"
  }

  group "dispatcher" {
    count = var.copies

    restart {
      attempts = 2
      interval = "1m"
      delay    = "2s"
      mode     = "fail"
    }

    reschedule {
      delay     = "5s"
      max_delay = "1m"
      unlimited = true
    }

    network {
      dynamic "port" {
        for_each = local.listeners
        labels   = [port.key]

        content {
          static = port.key == "webhook" ? var.webhook_port : 0
        }
      }
    }

    service {
      provider = "nomad"
      name     = "gha-dispatcher"
      tags     = [var.name]
      port     = "health"

      check {
        name     = "ready"
        type     = "http"
        path     = "/readyz"
        interval = "2s"
        timeout  = "2s"
      }

      check {
        name     = "alive"
        type     = "http"
        path     = "/healthz"
        interval = "5s"
        timeout  = "3s"

        check_restart {
          limit = 12
          grace = "1m"
        }
      }
    }

    # The name is short because it is part of the Task API socket's path, which holds 107 bytes.
    task "run" {
      driver = "docker"

      # Launches in flight finish first.
      kill_timeout = "30s"

      # There is no `user`: with one, Nomad gives the Task API socket to the node's account of that
      # name, which need not be the image's.
      config {
        image           = var.image
        work_dir        = "/local"
        network_mode    = var.host_network ? "host" : "bridge"
        ports           = keys(local.listeners)
        readonly_rootfs = true
        cap_drop        = ["all"]
        security_opt    = ["no-new-privileges"]
      }

      # NOMAD_TOKEN, for the socket in NOMAD_UNIX_ADDR.
      identity {
        env = true
      }

      env = merge({ for key, value in local.overrides : "GHA_DISPATCHER__${key}" => value }, var.env)

      dynamic "template" {
        for_each = local.files

        content {
          destination   = "local/${template.key}"
          change_mode   = "signal"
          change_signal = "SIGHUP"
          splay         = "0s"

          # Handlebars and Nomad's templates both open with two braces.
          data = (template.value != ""
            ? replace(template.value, "{{", "{{`{{`}}")
            : format(local.item, "nomad/jobs/${var.name}/dispatcher", template.key == local.config_file ? "config" : template.key)
          )
        }
      }

      dynamic "template" {
        for_each = var.credentials

        content {
          destination   = "secrets/${template.value}"
          change_mode   = "signal"
          change_signal = "SIGHUP"
          splay         = "0s"
          data          = format(local.item, "nomad/jobs/${var.name}", template.value)
        }
      }

      resources {
        cpu    = var.cpu
        memory = var.memory
      }
    }
  }
}
