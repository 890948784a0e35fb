local function cluster_with(windows, zone)
  local friday = "2027-01-08 00:00"
  return damper.cluster({ policies = { { "schedule", windows = windows, zone = zone } } }, friday)
end

test("a cap applies from the start of its window until just before the end", function()
  local cluster = cluster_with({ { from = "09:00", to = "17:00", cap = 3 } }, "America/New_York")
  local app = cluster:register { demand = 10 }
  cluster:advance_to("2027-01-08 13:59:55")
  app:expect { running = 10 }
  cluster:advance("5s")
  app:expect { running = 3, reason = contains("scheduled from 09:00 to 17:00") }
  cluster:advance_to("2027-01-08 21:59:55")
  app:expect { running = 3 }
  cluster:advance("5s")
  app:expect { running = 10 }
end)

test("a window that passes midnight belongs to the day on which it starts", function()
  local cluster = cluster_with { { days = "fri", from = "22:00", to = "02:00", hold = true, reason = "backups" } }
  local app = cluster:register { demand = 2 }
  app:expect { state = "running" }
  cluster:advance_to("2027-01-09 01:59")
  app:expect { state = "held", reason = contains("backups") }
  cluster:advance("1m")
  app:expect { state = "running" }
  cluster:advance_to("2027-01-09 23:00")
  app:expect { state = "running" }
end)

test("of two open windows the lower cap wins", function()
  local cluster = cluster_with { { cap = 8 }, { days = { "thu", "fri" }, cap = 4 } }
  local app = cluster:register { demand = 10 }:expect { granted = 4 }
  cluster:advance("1d")
  app:expect { granted = 8 }
end)

test("without drain a cap only stops growth", function()
  local cluster = cluster_with { { from = "00:10", cap = 2, drain = false } }
  local app = cluster:register { demand = 5 }
  cluster:advance("10m")
  app:demand(9):expect { running = 5, draining = 0 }
end)

test("mistakes in the options are named", function()
  expect_error('"windows.1.form" (did you mean "from"?)', function() cluster_with { { form = "09:00", cap = 1 } } end)
  expect_error("windows.1.to: expected a time of day", function() cluster_with { { to = "25:00", cap = 1 } } end)
  expect_error('"monday" is not one of mon', function() cluster_with { { days = "monday", cap = 1 } } end)
  expect_error("window 2 needs either a cap or hold", function() cluster_with { { cap = 1 }, { to = "09:00" } } end)
end)

test("a gentler window does not hide a stricter one that is open too", function()
  local windows = {
    { from = "01:00", to = "02:00", cap = 2, drain = false },
    { from = "01:00", to = "02:00", cap = 6 },
    { from = "02:00", hold = true },
    { from = "02:00", hold = true, force = true },
  }
  local cluster = damper.cluster { policies = { { "schedule", windows = windows } } }
  local app = cluster:register { demand = 10 }
  cluster:advance("1h30m")
  app:expect { running = 6, cap = 2 }
  cluster:advance("1h")
  app:expect { holds = { { force = true } } }
end)
