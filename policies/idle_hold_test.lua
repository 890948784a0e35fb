local function notebook()
  local cluster = damper.cluster { policies = { { "idle_hold", after = "10m" } } }
  return cluster, cluster:register():demand(4, "explicit")
end

test("an idle notebook is held, and its next job resumes it at once", function()
  local cluster, app = notebook()
  app:set_jobs(0)
  cluster:advance("9m55s")
  app:expect { state = "running" }
  cluster:advance("5s")
  app:expect { state = "held", live = 0, reason = contains("idle for 10m") }
  app:set_jobs(1):expect { state = "running", running = 4 }
end)

test("a job starts the wait again, and a restart does not", function()
  local cluster, app = notebook()
  app:set_jobs(0)
  cluster:advance("9m")
  app:set_jobs(1):set_jobs(0)
  cluster:advance("9m")
  app:expect { state = "running" }
  cluster:restart()
  cluster:advance("1m")
  app:expect { state = "held" }
end)

test("an app whose driver does not report its jobs is left alone", function()
  local cluster, app = notebook()
  cluster:advance("1h")
  app:expect { state = "running" }
end)

test("a duration needs its unit", function()
  expect_error('after: expected a duration such as "30s", not 600', function()
    damper.cluster { policies = { { "idle_hold", after = 600 } } }
  end)
end)
