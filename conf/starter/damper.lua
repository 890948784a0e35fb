-- Check this file with `damper check`, and run it with `damper serve`.
-- A running server picks up each change to it, or to a policy.
return {
  -- Without this, executors share this machine's cores and memory.
  -- capacity = { cpu = 64, memory = "256Gi" },

  -- An app chooses its queue with spark.damper.queue.
  queues = {
    default = {},
    production = { weight = 3 },
  },

  -- Asked in order. Besides your own files there are shipped ones, by name:
  -- { "budget", cpu_hours = 500, per = "day" },
  policies = {
    "./policy.lua",
  },
}
