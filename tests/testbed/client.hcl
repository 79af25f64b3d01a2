# scripts/testbed adds the server's address, and the host volume `cache`.
client {
  enabled           = true
  network_interface = "lo"

  # Room for any test, whatever the machine has.
  cpu_total_compute       = 1000000
  memory_total_mb         = 1000000
  gc_max_allocs           = 2000
  gc_disk_usage_threshold = 99

  options = {
    # Without this a client probes the clouds' metadata addresses, and local Consul and Vault ports.
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec,docker"
  }
}

plugin "raw_exec" {
  config { enabled = true }
}

plugin "docker" {
  config {
    allow_privileged = true
    volumes { enabled = true }

    gc {
      # The test image is in no registry.
      image = false

      # Otherwise a client removes the containers of every other client on the same engine.
      dangling_containers { enabled = false }
    }
  }
}

# Without this a client measures no task.
telemetry {
  publish_allocation_metrics = true
  collection_interval        = "3s"
}
