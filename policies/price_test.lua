local function priced()
  local cluster = damper.cluster { policies = { { "price", fact = "spot", above = 0.4, cap = 2, cooldown = "10m" } } }
  return cluster, cluster:register { demand = 10 }
end

test("no price, or one at the threshold, caps nothing", function()
  local cluster, app = priced()
  app:expect { running = 10, cap = none }
  cluster:set_fact("spot", 0.4)
  app:expect { running = 10 }
end)

test("a high price caps at once, and the cap outlasts it by the cooldown, across a reload", function()
  local cluster, app = priced()
  cluster:set_fact("spot", 0.5)
  app:expect { running = 2, reason = contains("spot is above 0.4") }
  cluster:advance("1h")
  cluster:set_fact("spot", 0.1)
  cluster:reload()
  cluster:advance("9m55s")
  app:expect { running = 2, reason = contains("in the last 10m") }
  cluster:advance("5s")
  app:expect { running = 10 }
end)

test("a second spike starts the cooldown again, from when its fact expires", function()
  local cluster, app = priced()
  cluster:set_fact("spot", 1, "1m")
  cluster:advance("9m")
  cluster:set_fact("spot", 1, "1m")
  cluster:advance("10m55s")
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
