-- What the cookbook's rules are built from: counts, pods, ends, warnings and facts.

local function with(rule, config)
  config = config or {}
  config.policies = { "rules/" .. rule .. ".lua", table.unpack(config.policies or {}) }
  return damper.cluster(config)
end

local function echo(name, extra)
  local entry = extra or {}
  entry[1], entry.name, entry.fact = "rules/echo.lua", name, name
  return entry
end

test("profile.pod has the named parts of a template and no other", function()
  local app = damper.cluster():register { template = { spec = {
    containers = { { image = "a", env = { { name = "KEY", value = "secret" } }, args = { "secret" } } },
    nodeSelector = { disk = "ssd" }, serviceAccountName = "etl", priorityClassName = "low",
    tolerations = { { key = "spot", operator = "Exists", tolerationSeconds = 5, note = "secret" } },
  } } }
  expect(tostring(app.pod), '{ images = { "a" }, node_selector = { disk = "ssd" }, priority_class = "low", '
    .. 'service_account = "etl", tolerations = { { key = "spot", operator = "Exists", seconds = 5 } } }')
  expect_error("over 16 KiB", function()
    damper.cluster():register { template = { spec = { containers = { { image = ("x"):rep(17000) } } } } }
  end)
end)

test("no app is ended by a dry run, while it is protected, or while a rank hook fails", function()
  local cluster = damper.cluster { policies = { echo("dry", { dry_run = true }), echo("a"), echo("b") } }
  local app = cluster:register { demand = 1 }
  cluster:set_fact("dry", { hold = { finish = "old", warn = "look" } })
  app:expect { state = "running", warnings = {}, opinions = { "dry (dry run): finish: old; warn: look" } }
  cluster:set_fact("dry", nil)
  cluster:set_fact("a", { rank = { protect = true } })
  cluster:set_fact("b", { hold = { finish = "old" } })
  app:expect { running = 1, opinions = { "a: protect", "b: finish (not obeyed, since a policy protects it): old" } }
  cluster:set_fact("a", { rank = "fail" })
  local new = cluster:register():expect { state = "running" }
  expect(cluster:take_error(), contains("told to fail"))
  cluster:set_fact("a", { hold = { reason = "a hold does not save it" } })
  app:expect { state = "finished", reason = "old" }
  new:expect { state = "finished" }
end)

test("wrong ends and warnings are errors, and end nothing", function()
  local cluster = damper.cluster { policies = { echo("a") } }
  local app = cluster:register()
  for message, answer in pairs({
    ["both finish and a hold"] = { finish = "x", force = true },
    ["finish = true: it must be a string"] = { finish = true },
    ['finish = "": it must be a string that says why'] = { finish = "" },
    ["warn = 3: it must be a string"] = { warn = 3 },
    ['did you mean "warn"'] = { warm = "x" },
  }) do
    cluster:set_fact("a", { hold = answer })
    expect(cluster:take_error(), contains(message))
  end
  app:expect { state = "running", warnings = {} }
end)

local QUEUES = { default = {}, ml = { queues = { a = {}, b = {} } } }

test("ctx.count agrees with a walk over the apps, whatever happens to them", function()
  local tenants = { one = { token_file = "1" }, two = { token_file = "2" } }
  for _, tenant in pairs(tenants) do
    tenant.queues, tenant.allocators = { "*" }, { "*" }
  end
  local cluster = with("counter", { queues = QUEUES, tenants = tenants,
    policies = { { "freeze", running = "ignore", match = { name = "late" } } } })
  local seed = 4
  local function pick(list)
    seed = (seed * 1103515245 + 12345) % 2147483648
    return list[seed // 65536 % #list + 1] or nil
  end
  local observer = cluster:register { tenant = "one", queue = "default" }
  local apps, seen, counted = { observer }, {}, {}
  cluster:set_fact("freeze", true)
  local function matches(app, query)
    local state, tenant = app.state, query.tenant or (query.user or query.label) and "one"
    return (query.state == state or not query.state and state ~= "waiting" and state ~= "finished")
      and (not tenant or tenant == "*" or tenant == app.tenant)
      and (not query.user or query.user == app.user)
      and (not query.label or query.label == "p=" .. (app.labels.p or ""))
      and (not query.queue or app.queue:sub(1, #query.queue) == query.queue)
  end
  for step = 1, 120 do
    local app, move = pick(apps), pick { "new", "new", "hold", "resume", "finish", "freeze" }
    if move == "new" and #apps < 14 then
      apps[#apps + 1] = cluster:register { tenant = pick { "one", "two" }, user = pick { "ann", "bo" }, demand = 1,
        queue = pick { "default", "ml.a", "ml.b" }, labels = { p = pick { "x", "y", false } },
        name = pick { "late", "early" } }
    elseif move == "freeze" then
      cluster:set_fact("freeze", pick { true, false })
    elseif move ~= "new" and app ~= observer and app.state ~= "finished" then
      app:set_busy(step % 2 == 0)
      app[move](app)
    end
    local query = { queue = pick { false, "ml", "ml.a" }, user = pick { false, false, "ann" },
      label = pick { false, false, "p=x", "p=" }, tenant = pick { false, "two", "*" },
      state = pick { false, false, "waiting", "running", "held", "draining" } }
    cluster:set_fact("query", query)
    cluster:advance("5s")
    local count = 0
    for _, other in ipairs(apps) do
      seen[other.state] = true
      if matches(other, query) then
        count, counted[other.state] = count + 1, true
      end
    end
    expect({ step, query, observer.memos.counter.count }, { step, query, count })
  end
  expect(counted, { waiting = true, running = true, held = true, draining = true })
  expect(seen, { finished = true })
end)

test("ctx.count stays right past the labels that it keeps tallies for, and names a mistake", function()
  local cluster, labels = with("counter"), {}
  for index = 1, 40 do
    labels["l" .. index] = "x"
  end
  local app = cluster:register { labels = labels }
  for index = 0, 79 do
    cluster:set_fact("query", { label = "l" .. index % 40 + 1 .. "=x" })
    expect(app.memos, { counter = { count = 1 } })
  end
  for message, query in pairs({
    ['write it as "project=x"'] = { label = "project" },
    ['state is "finished"'] = { state = "finished" },
    ['did you mean "default"'] = { queue = "defualt" },
    ['did you mean "label"'] = { labels = "a=b" },
    ["user must be a string"] = { user = 1 },
  }) do
    cluster:set_fact("query", query)
    expect(cluster:take_error(), contains(message))
  end
end)

test("a warning lasts while a hook returns it, and that of admit stays", function()
  local cluster = damper.cluster { policies = { echo("a"), echo("b") } }
  cluster:set_fact("a", { admit = { warn = "old label" }, scale = { cap = 1, reason = "why", warn = "near" } })
  local app = cluster:register { demand = 3 }
  app:expect { running = 1, opinions = { "a: cap 1: why; warn: near" } }
  expect(tostring(app.warnings), '{ a = "near", ["a (admit)"] = "old label" }')
  cluster:set_fact("a", { scale = "fail" })
  cluster:restart()
  app:expect { warnings = { a = "near" } }
  expect(cluster:take_error(), contains("told to fail"))
  cluster:set_fact("a", { hold = { warn = "nearer" } })
  app:expect { state = "running", warnings = { a = "nearer" } }
  cluster:set_fact("a", nil)
  app:add_profile("1", { resources = { cpu = 1 } })
  app:expect { warnings = { a = none, ["a (admit)"] = "old label" } }
  cluster:reload { policies = {} }
  app:expect { warnings = {} }
end)

test("a warning that changes at each tick changes the app a few times an hour", function()
  local cluster, apps, versions = with("ticker"), {}, {}
  for _, changes in ipairs({ "numbers", "words", "presence" }) do
    apps[changes] = cluster:register { labels = { changes = changes } }
    versions[changes] = apps[changes].version
  end
  cluster:advance("59m")
  apps.numbers:expect { version = versions.numbers, warnings = { ticker = "0 ticks" } }
  cluster:advance("61m")
  apps.numbers:expect { version = versions.numbers + 2, warnings = { ticker = "1440 ticks" } }
  for changes, most in pairs({ words = 6 + 12, presence = 6 + 2 * 12 }) do
    local count = apps[changes].version - versions[changes]
    expect({ changes, count > 6 and count <= most or count }, { changes, true })
  end
end)

test("an app that a policy cannot hold runs on, and is not shown as draining", function()
  local cluster = damper.cluster { policies = { echo("a") } }
  local stuck = cluster:register { demand = 2, features = { decommission = false } }
  local busy = cluster:register { demand = 2 }:set_busy(true)
  cluster:set_fact("a", { hold = { reason = "night" } })
  stuck:expect { state = "running", running = 2, target = 0, holds = { { by = "a" } } }
  busy:expect { state = "draining" }
end)

test("a table prints as Lua would write it, in a fixed order and within bounds", function()
  expect(tostring { 1, "a\n\"", { true }, b = 0.5, a = {}, ["c d"] = print, [5] = 0 },
    '{ 1, "a\\n\\"", { true }, [5] = 0, a = {}, b = 0.5, ["c d"] = function }')
  local circle, long, deep = {}, {}, {}
  circle.self = circle
  expect(("%s"):format(circle), "{ self = {...} }")
  expect(tostring { [{}] = 1 }, "{...}")
  for index = 1, 3000 do
    long[index], deep = "é", { deep }
  end
  expect({ #tostring(long) < 1510, tostring(long):sub(-3), utf8.len(tostring(long)) ~= nil }, { true, "...", true })
  expect(tostring(deep), ("{ "):rep(8) .. "{...}" .. (" }"):rep(8))
end)

test("a fact and all facts together have a bound, and what is replaced does not count", function()
  local cluster, largest = damper.cluster(), ("x"):rep((1 << 20) - 2)
  expect_error("at most 1 MiB", function() cluster:set_fact("f", largest .. "x") end)
  for index = 1, 64 do
    cluster:set_fact("f" .. index, largest)
  end
  cluster:restart()
  expect_error("all facts together may have 64 MiB", function() cluster:set_fact("more", 1) end)
  cluster:set_fact("f1", largest:sub(2))
  cluster:set_fact("more", 1)
end)

test("a hook sees each fact's newest value, whichever other facts changed", function()
  local cluster = damper.cluster { policies = { echo("a"), echo("b") } }
  local app = cluster:register { demand = 9 }
  local steps = { { "a", 5, 5 }, { "b", 4, 4 }, { "a", 3, 3 }, { "a", false, 4 }, { "a", 2, 2 }, { "b", 1, 1 } }
  for _, step in ipairs(steps) do
    cluster:set_fact(step[1], step[2] and { scale = { cap = step[2] } } or nil)
    app:expect { cap = step[3] }
  end
end)
