-- Profiles that an app adds after it was admitted.

local function config_with(...)
  return { queues = { default = {}, gpu = {}, spare = {} }, policies = { "rules/sizes.lua", ... } }
end

local function start(...)
  local cluster = damper.cluster(config_with(...))
  return cluster, cluster:register { demand = 1 }
end

-- Adds the profile, asks for two of its executors, and returns it.
local function add(app, id, resources)
  return app:add_profile(id, { resources = resources }):demand({ [id] = 2 }).profiles[id]
end

test("one that admit rejects gets nothing, for good, and the rest of the app runs on", function()
  local cluster, app = start()
  local reason = "policy sizes rejected the profile: profile 1 has over 8 cores"
  local rejected = { admission = "rejected", granted = 0, reason = reason }
  expect(add(app, "1", { cpu = 16 }), rejected)
  app:expect { state = "running", running = 1, opinions = { "sizes: reject: profile 1 has over 8 cores" } }
  expect(add(app, "2", { cpu = 2 }), { admission = "admitted", running = 2 })
  app:set_override { ["1"] = 3 }
  cluster:restart()
  cluster:reload { queues = { default = {} } }
  expect(app.profiles["1"], rejected)
end)

test("one that must wait holds up no other, and starts when admit agrees", function()
  local cluster, app = start()
  expect(add(app, "1", { cpu = 6 }), { admission = "waiting", granted = 0, reason = contains("run at night") })
  expect(add(app, "2", { cpu = 2 }), { running = 2 })
  cluster:restart()
  expect(app.profiles["1"], { admission = "waiting", granted = 0 })
  cluster:set_fact("night", true)
  expect(app.profiles["1"], { admission = "admitted", running = 2, cap = none, reason = "" })
  cluster:set_fact("night", nil)
  expect(app.profiles["1"], { running = 2 })
end)

test("one that belongs in another queue is rejected", function()
  local _, app = start()
  expect(add(app, "1", { cpu = 1, gpu = 1 }), { admission = "rejected", reason = contains("submit it to gpu") })
  app:expect { queue = "default" }
end)

test("a choice of queue that the profile did not cause is no objection to it", function()
  local cluster, app = start()
  cluster:set_fact("emptiest_queue", "spare")
  expect(add(app, "1", { cpu = 2 }), { running = 2 })
  app:expect { queue = "default" }
end)

test("it waits while admit fails, and policies go on matching the app's own queue", function()
  local cluster, app = start { "rules/echo.lua", fact = "echo", match = { queue = "default" } }
  cluster:set_fact("emptiest_queue", "spare")
  cluster:set_fact("echo", { admit = "fail" })
  expect(add(app, "1", { cpu = 2 }), { admission = "waiting", reason = contains("told to fail") })
  expect(cluster:take_error(), contains("told to fail"))
end)

test("a dry run rejects nothing", function()
  local cluster = damper.cluster { policies = { { "rules/sizes.lua", dry_run = true } } }
  expect(add(cluster:register(), "1", { cpu = 16 }), { running = 2 })
end)

test("the shipped rules for new apps do not stop one that runs", function()
  local cluster, app = start()
  cluster:reload(config_with({ "require_labels", labels = "team" }, { "freeze", running = "ignore" }))
  cluster:set_fact("freeze", true)
  expect(add(app, "1", { cpu = 2 }), { running = 2 })
end)
