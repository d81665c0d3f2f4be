def resolve(factory, args, kwargs):
    return factory(*args, **kwargs).generator()
