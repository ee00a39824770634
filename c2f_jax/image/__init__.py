"""Array operations on images: conversion, geometry, padding and paper tone."""
