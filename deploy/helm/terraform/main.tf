# Installs the chart. The namespaces and the Secret exist already: see docs/deploy.md.

terraform {
  required_providers {
    helm = {
      source  = "hashicorp/helm"
      version = "~> 3.0"
    }
  }
}

variable "image" {
  description = "An image built from the Dockerfile."
  type        = string
}

variable "config_file" {
  description = "The path of the dispatcher's config."
  type        = string
}

# KUBE_CONFIG_PATH tells the provider where the cluster is.
resource "helm_release" "dispatcher" {
  name      = "gha-dispatcher"
  namespace = "ci"
  chart     = "${path.module}/../gha-dispatcher"
  atomic    = true

  values = [yamlencode({
    image           = var.image
    config          = file(var.config_file)
    existingSecret  = "gha-dispatcher"
    runnerNamespace = "ci-runners"
  })]
}
