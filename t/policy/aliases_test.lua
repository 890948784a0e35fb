-- Which names count against a limit.

local function granted(aliases, resource)
  local cluster = damper.cluster { capacity = { cpu = 100, gpu = 2 }, resource_aliases = aliases }
  return cluster:register { resources = { cpu = 1, [resource] = 1 }, demand = 50 }.granted
end

test("the config's aliases add to the built-in ones", function()
  local aliases = { ["example.com/tpu"] = "gpu" }
  expect({ granted(aliases, "example.com/tpu"), granted(aliases, "nvidia.com/gpu") }, { 2, 2 })
  expect(granted({}, "nvidia.com/gpu"), 2)
end)

test("a built-in name that is its own alias counts by itself", function()
  local aliases = { ["amd.com/gpu"] = "amd.com/gpu" }
  expect({ granted(aliases, "amd.com/gpu"), granted(aliases, "nvidia.com/gpu") }, { 50, 2 })
end)

test("an alias of an alias, which would count nowhere, is refused", function()
  expect_error("nvidia.com/gpu counts as gpu", function() granted({ card = "nvidia.com/gpu" }, "card") end)
  expect_error("let card count as gpu instead", function() granted({ gpu = "card" }, "card") end)
end)
