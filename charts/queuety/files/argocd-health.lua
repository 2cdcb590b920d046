-- Argo CD's health check for a QueuetyPool. It reads the conditions as Flux and Helm do.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "The operator has not seen this spec yet." }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local stalled, reconciling, ready = conditions.Stalled, conditions.Reconciling, conditions.Ready

if stalled ~= nil and stalled.status == "True" then
  return { status = "Degraded", message = stalled.message }
end
if reconciling ~= nil and reconciling.status == "True" then
  return { status = "Progressing", message = reconciling.message }
end
if ready == nil or ready.reason == "Starting" then
  return { status = "Progressing", message = "No pod is Ready yet." }
end
if ready.status ~= "True" then
  return { status = "Degraded", message = ready.message }
end
if obj.spec.suspend then
  return { status = "Suspended", message = status.reason }
end
return { status = "Healthy", message = status.reason }
