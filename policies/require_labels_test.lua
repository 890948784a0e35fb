local function cluster_with(options)
  options[1] = "require_labels"
  return damper.cluster { policies = { options } }
end

test("an app with every label runs", function()
  local cluster = cluster_with { labels = { "team", "project" } }
  cluster:register { labels = { team = "ml", project = "search" }, demand = 2 }:expect { granted = 2 }
end)

test("the rejection names all that is missing or empty", function()
  cluster_with { labels = { "team", "project" } }:register { labels = { team = "" } }:expect {
    state = "rejected",
    reason = "labels are missing: set spark.damper.label.team and spark.damper.label.project",
  }
end)

test("values must match the pattern", function()
  local cluster = cluster_with { labels = "cost_centre", pattern = "^%d+$" }
  cluster:register { labels = { cost_centre = "4711" } }:expect { state = "running" }
  cluster:register { labels = { cost_centre = "none" } }:expect { state = "rejected", reason = contains('"none"') }
end)

test("mistakes in the options are named", function()
  expect_error('did you mean "labels"', function() cluster_with { lables = "team" } end)
  expect_error("labels: the list is empty", function() cluster_with { labels = {} } end)
  expect_error("pattern: malformed pattern", function() cluster_with { labels = "team", pattern = "[a" } end)
end)
