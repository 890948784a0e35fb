local function app_with(options, config)
  config = config or {}
  options[1] = "grow_memory"
  config.policies = { options }
  local cluster = damper.cluster(config)
  return cluster:register { resources = { cpu = 1, memory = "4Gi" }, max_memory = "10Gi", demand = 2 }, cluster
end

local function sizes(app)
  local list = {}
  for index, executor in ipairs(app.executors) do
    list[index] = damper.format_quantity(executor.memory)
  end
  return list
end

test("only the executor that passes the threshold grows, and only once", function()
  local app, cluster = app_with { threshold = 0.75, factor = 1.5 }
  app:use_memory("2900Mi")
  expect(sizes(app), { "4Gi", "4Gi" })
  app:use_memory("3Gi", "2")
  cluster:advance("1m")
  expect(sizes(app), { "4Gi", "6Gi" })
end)

test("growth ends at the maximum", function()
  local app, cluster = app_with { factor = 2, maximum = "7Gi" }
  app:use_memory("7Gi")
  cluster:advance("1m")
  expect(sizes(app), { "7Gi", "7Gi" })
end)

test("and at the profile's max_memory", function()
  local app, cluster = app_with { factor = 2 }
  app:use_memory("10Gi")
  cluster:advance("1m")
  expect(sizes(app), { "10Gi", "10Gi" })
end)

test("where there is room for one to grow, one does", function()
  local app, cluster = app_with({ factor = 1.5 }, { capacity = { memory = "10Gi" } })
  app:use_memory("4Gi")
  cluster:advance("1m")
  expect(sizes(app), { "6Gi", "4Gi" })
end)

test("mistakes in the options are named", function()
  expect_error("threshold: expected at most 1, not 90", function() app_with { threshold = 90 } end)
  expect_error('write "8Gi"', function() app_with { maximum = "8g" } end)
end)
