# Included by LLVM's own project. Most of the time of its build goes into reading the same headers for each file.

function(precompile_headers first)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;ALSO_FOR")
  list(TRANSFORM arg_HEADERS REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<llvm/\\0$<ANGLE-R>>")
  target_precompile_headers(LLVM${first} PRIVATE ${arg_HEADERS})
  foreach(library IN LISTS arg_ALSO_FOR)
    if(TARGET LLVM${library})
      target_precompile_headers(LLVM${library} PRIVATE ${arg_HEADERS})
    endif()
  endforeach()
endfunction()

function(precompile_llvm)
  set(support ADT/APFloat.h ADT/DenseMap.h ADT/STLExtras.h ADT/StringMap.h Support/CommandLine.h Support/Error.h
      Support/FormatVariadic.h Support/MemoryBuffer.h Support/raw_ostream.h TargetParser/Triple.h)
  set(ir ${support} IR/DebugInfoMetadata.h IR/Dominators.h IR/IRBuilder.h IR/IntrinsicInst.h IR/Module.h IR/PassManager.h)
  set(analyses ${ir} Analysis/AliasAnalysis.h Analysis/LoopInfo.h Analysis/TargetLibraryInfo.h
      Analysis/TargetTransformInfo.h Analysis/ValueTracking.h)
  set(code ${ir} CodeGen/MachineFunctionPass.h CodeGen/MachineInstrBuilder.h CodeGen/MachineRegisterInfo.h
      CodeGen/TargetInstrInfo.h CodeGen/TargetLowering.h Target/TargetMachine.h)
  precompile_headers(MC HEADERS ${support} ALSO_FOR MCParser Object DebugInfoCodeView DebugInfoDWARF TextAPI ProfileData
                     Remarks BinaryFormat X86Desc AArch64Desc)
  precompile_headers(Core HEADERS ${ir})
  precompile_headers(Analysis HEADERS ${analyses} ALSO_FOR TransformUtils ScalarOpts ipo Vectorize Instrumentation ObjCARCOpts)
  precompile_headers(CodeGen HEADERS ${code} ALSO_FOR SelectionDAG AsmPrinter GlobalISel X86CodeGen AArch64CodeGen NVPTXCodeGen)
endfunction()

cmake_language(DEFER CALL precompile_llvm)
