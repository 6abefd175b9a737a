{
  global:
    CreateEpFactories;
    ReleaseEpFactory;
    RegisterCustomOps;
  local:
    *;
};
