# nomad job run -var image=REGISTRY/busymount:0.1.0 busymount.nomad.hcl
#
# Each client's Docker plugin must list the capabilities of `cap_add` in its `allow_caps`. From
# Nomad 2.0.4 it also needs `allowed_modes { pid = ["host"] }`.

variable "image" {
  description = "No image is published: name the one that you pushed."
  type        = string
  default     = "localhost/busymount:0.1.0"
}

variable "docker_before_23" {
  description = "Such a Docker knows neither bpf nor perfmon, so the agent gets sys_admin in their place."
  type        = bool
  default     = false
}

job "busymount" {
  type      = "system"
  node_pool = "all"
  # It has to outlast the jobs whose volumes it watches.
  priority = 90

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  constraint {
    attribute = "${attr.cpu.arch}"
    operator  = "set_contains_any"
    value     = "amd64,arm64"
  }

  group "agent" {
    # Hands the agent's history to the allocation that replaces this one. A Docker volume would
    # need `volumes.enabled` on each client.
    ephemeral_disk {
      sticky = true
    }

    network {
      port "metrics" {
        static = 10116
      }
    }

    service {
      name     = "busymount"
      provider = "nomad"
      port     = "metrics"

      check {
        type     = "http"
        path     = "/readyz"
        interval = "30s"
        timeout  = "5s"
      }
    }

    task "busymount" {
      driver = "docker"

      config {
        image = var.image
        args = [
          "run",
          "--web.listen-address=:${NOMAD_PORT_metrics}",
          "--state.directory=${NOMAD_ALLOC_DIR}/data/busymount",
        ]
        network_mode = "host"

        # The node's files are read through /proc/1/root. A bind of the node's directories would
        # copy its mounts, and could make busymount a holder itself.
        pid_mode = "host"

        cap_drop = ["all"]
        cap_add = concat(
          # Load the probes and the memory reader; attach them, and let them read kernel memory.
          var.docker_before_23 ? ["sys_admin"] : ["bpf", "perfmon"],
          # Follow /proc/1/root and read the files there, for the names of tasks and volumes.
          ["sys_ptrace", "dac_read_search"],
        )

        # Linux before 5.11 counts BPF maps as locked memory.
        ulimit {
          memlock = "-1"
        }

        # Docker's default AppArmor profile denies /proc/1/root.
        security_opt    = ["apparmor=unconfined", "no-new-privileges"]
        readonly_rootfs = true

        mount {
          type   = "tmpfs"
          target = "/run/busymount"
        }
      }

      resources {
        cpu    = 50
        memory = 128
      }
    }
  }
}
