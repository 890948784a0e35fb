local function full_cluster(priority)
  local aging = { "aging", every = "1m", step = 2, maximum = 7 }
  local cluster = damper.cluster { capacity = { cpu = 4 }, policies = { aging } }
  return cluster, cluster:register { priority = priority, demand = 4 }
end

test("priority grows with waiting, up to the maximum", function()
  local cluster, served = full_cluster(50)
  local app = cluster:register { priority = 1, demand = 4 }
  cluster:advance("2m")
  app:expect { priority = 5, granted = 0 }
  cluster:advance("1h")
  app:expect { priority = 8 }
  served:expect { priority = 50 }
end)

test("an app that has waited goes before a newcomer, and keeps its place", function()
  local cluster, first = full_cluster(5)
  local patient = cluster:register { demand = 4 }
  cluster:advance("2m")
  local newcomer = cluster:register { priority = 3, demand = 4 }
  first:finish()
  cluster:advance("10s")
  cluster:reload()
  patient:expect { granted = 4, priority = 4 }
  newcomer:expect { granted = 0 }
end)

test("mistakes in the options are named", function()
  expect_error("every: expected more than 0", function()
    damper.cluster { policies = { { "aging", every = "0s" } } }
  end)
end)
