local function frozen(running)
  local cluster = damper.cluster { policies = { { "freeze", running = running } } }
  local app = cluster:register { demand = 3 }
  cluster:set_fact("freeze", "upgrading the nodes", "1h")
  return cluster, app
end

test("a new app waits until the fact expires, also across a restart", function()
  local cluster = frozen()
  local app = cluster:register { demand = 2 }
  cluster:restart("30m")
  app:expect { state = "waiting", reason = "frozen: upgrading the nodes" }
  cluster:advance("30m")
  app:expect { state = "running", running = 2 }
end)

test("a running app keeps what it has and does not grow", function()
  local cluster, app = frozen()
  app:demand(9):expect { running = 3, draining = 0, reason = contains("frozen") }
  cluster:set_fact("freeze", false)
  app:expect { running = 9 }
end)

test("or it is held", function()
  local cluster, app = frozen("hold")
  app:expect { state = "held", live = 0 }
  cluster:set_fact("freeze", nil)
  app:expect { running = 3 }
end)

test("or it is left alone", function()
  local _, app = frozen("ignore")
  app:demand(9):expect { running = 9 }
end)

test("mistakes in the options are named", function()
  expect_error('did you mean "hold"', function() frozen("held") end)
end)
