local function priced()
  local cluster = damper.cluster { policies = { { "price", fact = "spot", above = 0.4, cap = 2, cooldown = "10m" } } }
  cluster:set_fact("spot", 0.4)
  return cluster, cluster:register { demand = 10 }
end

test("a price at the threshold caps nothing", function()
  local _, app = priced()
  app:expect { running = 10, cap = none }
end)

test("with no known price an app keeps what it has, and none grows past the cap", function()
  local cluster, old = priced()
  cluster:set_fact("spot", nil)
  old:demand(12):expect { running = 10, reason = contains("spot is not known") }
  local new = cluster:register { demand = 10 }:expect { running = 2, reason = contains("spot is not known") }
  cluster:set_fact("spot", 0.1)
  old:expect { running = 12 }
  new:expect { running = 10 }
end)

test("a high price that expires still caps new apps", function()
  local cluster = priced()
  cluster:set_fact("spot", 9, "1m")
  cluster:advance("1h")
  cluster:register { demand = 10 }:expect { running = 2 }
end)

test("a high price caps at once, and the cap outlasts it by the cooldown, across a reload and a restart", function()
  local cluster, app = priced()
  cluster:set_fact("spot", 0.5)
  app:expect { running = 2, reason = contains("spot is above 0.4") }
  cluster:advance("1h")
  cluster:set_fact("spot", 0.1)
  cluster:reload()
  cluster:advance("5m")
  cluster:restart()
  cluster:advance("4m55s")
  app:expect { running = 2, reason = contains("in the last 10m") }
  cluster:advance("5s")
  app:expect { running = 10 }
end)

test("a second spike starts the cooldown again, from when its fact expires", function()
  local cluster, app = priced()
  cluster:set_fact("spot", 1, "1m")
  cluster:advance("9m")
  cluster:set_fact("spot", 1, "1m")
  cluster:advance("5m")
  cluster:set_fact("spot", 0.1)
  cluster:advance("5m55s")
  app:expect { running = 2 }
  cluster:advance("5s")
  app:expect { running = 10 }
end)

test("a price that is no number is an error, and the cap stands", function()
  local cluster, app = priced()
  cluster:set_fact("spot", 0.5)
  cluster:set_fact("spot", "0.1")
  expect(cluster:take_error(), contains("fact spot must be a number, not a string"))
  app:expect { running = 2 }
end)

test("the threshold is required", function()
  expect_error('the option "above" is missing', function() damper.cluster { policies = { { "price", cap = 1 } } } end)
end)
