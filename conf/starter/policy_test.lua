-- `damper test` runs these on the real engine, with no server.

test("an app with no team gets two executors, and is told why", function()
  local cluster = damper.cluster("damper.lua")
  local app = cluster:register { demand = 10 }
  app:expect { granted = 2, reason = contains("spark.damper.label.team") }
end)

test("an app with a team gets what it asks for", function()
  local cluster = damper.cluster("damper.lua")
  local app = cluster:register { demand = 3, labels = { team = "data" } }
  app:expect { granted = 3 }
end)
